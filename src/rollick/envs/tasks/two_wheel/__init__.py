"""A robot on two wheels, in PyBullet or MuJoCo. The task is ngzhili/Two-Wheel-Robot-DeepRL's."""
