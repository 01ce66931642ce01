<?xml version="1.0" encoding="UTF-8"?>
<topology><object type="Machine" cpuset="0xff"><info name="HostName" value="made-up"/><distances nbobjs="2" latency_base="10"><latency value="1"/><latency value="4"/><latency value="4"/><latency value="1"/></distances>
<object type="Package" os_index="0" cpuset="0x0f"><object type="NUMANode" os_index="0" cpuset="0x0f"/>
<object type="Bridge" bridge_pci="0000:[10-11]">
<object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0207 [15b3:1019] [15b3:0001] 00" pci_link_speed="15.75">
<object type="OSDev" name="mlx5_0" osdev_type="3"><info name="SysImageGUID" value="0002:c900:0001:0010"/><info name="Port1State" value="4"/><info name="Port1LID" value="0x1"/><info name="Port1GID0" value="fe80:0000:0000:0000:0002:c900:0001:0010"/></object>
<object type="OSDev" name="ib0" osdev_type="2"><info name="Address" value="00:00:00:01:fe:80:00:00:00:00:00:00:00:02:c9:00:00:01:00:10"/><info name="Port" value="1"/></object>
</object>
<object type="PCIDev" pci_busid="0000:10:00.1" pci_type="0207 [15b3:1019] [15b3:0001] 00" pci_link_speed="15.75">
<object type="OSDev" name="mlx5_1" osdev_type="3"><info name="SysImageGUID" value="0002:c900:0001:0010"/><info name="Port1State" value="4"/><info name="Port1LID" value="0x2"/><info name="Port1GID0" value="fe80:0000:0000:0000:0002:c900:0001:0010"/></object>
</object>
</object></object>
<object type="Package" os_index="8" cpuset="0xf0"><object type="NUMANode" os_index="8" cpuset="0xf0"/>
<object type="Bridge" bridge_pci="0000:[20-21]">
<object type="PCIDev" pci_busid="0000:20:00.0" pci_type="0207 [15b3:1019] [15b3:0001] 00" pci_link_speed="15.75">
<object type="OSDev" name="mlx5_2" osdev_type="3"><info name="SysImageGUID" value="0002:c900:0001:0010"/><info name="Port1State" value="4"/><info name="Port1LID" value="0x3"/><info name="Port1GID0" value="fe80:0000:0000:0000:0002:c900:0001:0020"/></object>
</object>
<object type="PCIDev" pci_busid="0000:20:00.2" pci_type="0207 [15b3:101a] [15b3:0001] 00" pci_link_speed="15.75">
<object type="OSDev" name="mlx5_3" osdev_type="3"><info name="SysImageGUID" value="0002:c900:0001:0010"/><info name="Port1State" value="4"/><info name="Port1LID" value="0x0"/><info name="Port1GID0" value="fe80:0000:0000:0000:0002:c900:0001:0020"/></object>
</object>
</object>
<object type="PCIDev" pci_busid="0000:30:00.0" pci_type="0200 [8086:1521] [0000:0000] 01"><object type="OSDev" name="eth0" osdev_type="2"/><object type="OSDev" name="eth1" osdev_type="2"/></object>
</object></object></topology>
