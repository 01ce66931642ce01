<topology version="3.0"><object type="Machine" cpuset="0x0" complete_cpuset="0x1,0x0">
<object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0207 [15b3:1019] [15b3:0001] 00" pci_link_speed="15.75">
<object type="OSDev" name="mlx5_0" osdev_type="48"><info name="SysImageGUID" value="0002:c900:0001:0010"/><info name="Port1State" value="4"/><info name="Port1LID" value="0x1"/><info name="Port1GID0" value="fe80:0000:0000:0000:0002:c900:0001:0010"/></object>
<object type="OSDev" name="ib0" osdev_type="16"><info name="Address" value="00:00:00:01:fe:80:00:00:00:00:00:00:00:02:c9:00:00:01:00:10"/><info name="Port" value="1"/></object>
</object>
</object></topology>
