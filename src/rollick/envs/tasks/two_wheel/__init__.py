"""A balancing robot on two wheels, in PyBullet. The task is ngzhili/Two-Wheel-Robot-DeepRL's."""
