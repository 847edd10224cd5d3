"""The arena's measurements, in metres. Travel is along +x."""

ARENA_X = (-5.0, 45.0)
ARENA_Y = (-15.0, 15.0)
RIVER_X = (6.5, 33.5)
BRIDGE_WIDTH = 6.25
BRIDGE_PROFILE = ((6.07, 0.0), (17.5, 1.0), (22.5, 1.0), (33.93, 0.0))
"""(x, height) at the ends of its two 5-degree ramps."""
BRIDGE_FRICTION = 0.5

GRASS, WATER, DECK, FINISH = "#cfe3b8", "#7db8e8", "#c9b79c", "#d1342f"
