//! Address strings: an endpoint's address, the list of rails, and the policies by size.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use manyrail_core::Address;
use rail_manager::Policy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let as_text = String::from_utf8_lossy(bytes).parse();
    for address in [as_text, Address::from_bytes(bytes)].into_iter().flatten() {
        assert_eq!(address.to_string().parse(), Ok(address));
        assert!(
            address
                .contact_points()
                .all(|point| point.port() == address.port())
        );
    }
    for name in [
        "MANYRAIL_RAILS",
        "FI_OFI_MRAIL_CONFIG",
        "HWLOC_PCI_0000_10_LOCALCPUS",
    ] {
        let variable = (name.into(), OsStr::from_bytes(bytes).into());
        // A variable that draws a warning was ignored, so planning would show nothing new.
        if let Ok(policy) = Policy::load(None, None, [variable])
            && policy.warnings().is_empty()
        {
            manyrail_fuzz::try_policy(&policy);
        }
    }
});
