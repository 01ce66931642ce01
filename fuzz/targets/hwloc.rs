//! The reader of hwloc's XML.
#![no_main]

libfuzzer_sys::fuzz_target!(|xml: &str| {
    if let Ok(topology) = rail_manager::Topology::from_hwloc_xml(xml) {
        manyrail_fuzz::try_topology(&topology);
    }
});
