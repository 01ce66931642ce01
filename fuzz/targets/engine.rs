//! The frame decoder with the engine behind it: forged frames from a peer, among real traffic.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| manyrail_testkit::sim::endure(script));
