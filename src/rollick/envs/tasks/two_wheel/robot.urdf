<?xml version="1.0"?>
<!-- x is forward, y runs along the axle, and the origin is the middle of the axle. -->
<robot name="two_wheel">
  <material name="shell"><color rgba="0.95 0.55 0.15 1"/></material>
  <material name="tyre"><color rgba="0.2 0.2 0.24 1"/></material>
  <material name="spoke"><color rgba="0.9 0.9 0.9 1"/></material>

  <link name="body">
    <inertial>
      <origin xyz="0 0 0.8"/>
      <mass value="5"/>
      <inertia ixx="1.333333" iyy="1.099333" izz="0.299333" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision><origin xyz="0 0 0.8"/><geometry><box size="0.28 0.8 1.6"/></geometry></collision>
    <visual>
      <origin xyz="0 0 0.8"/><geometry><box size="0.28 0.8 1.6"/></geometry>
      <material name="shell"/>
    </visual>
  </link>

  <joint name="left_axle" type="continuous">
    <parent link="body"/><child link="left_wheel"/>
    <origin xyz="0 0.6 0"/><axis xyz="0 1 0"/>
  </joint>
  <link name="left_wheel">
    <inertial>
      <mass value="1"/>
      <inertia ixx="0.0448" iyy="0.08" izz="0.0448" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin rpy="1.5707963268 0 0"/><geometry><cylinder radius="0.4" length="0.24"/></geometry>
    </collision>
    <visual>
      <origin rpy="1.5707963268 0 0"/><geometry><cylinder radius="0.4" length="0.24"/></geometry>
      <material name="tyre"/>
    </visual>
    <visual><geometry><box size="0.7 0.26 0.08"/></geometry><material name="spoke"/></visual>
  </link>

  <joint name="right_axle" type="continuous">
    <parent link="body"/><child link="right_wheel"/>
    <origin xyz="0 -0.6 0"/><axis xyz="0 1 0"/>
  </joint>
  <link name="right_wheel">
    <inertial>
      <mass value="1"/>
      <inertia ixx="0.0448" iyy="0.08" izz="0.0448" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin rpy="1.5707963268 0 0"/><geometry><cylinder radius="0.4" length="0.24"/></geometry>
    </collision>
    <visual>
      <origin rpy="1.5707963268 0 0"/><geometry><cylinder radius="0.4" length="0.24"/></geometry>
      <material name="tyre"/>
    </visual>
    <visual><geometry><box size="0.7 0.26 0.08"/></geometry><material name="spoke"/></visual>
  </link>
</robot>
