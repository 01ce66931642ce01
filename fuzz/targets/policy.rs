//! The policy file.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(policy) = rail_manager::Policy::from_toml(text) {
        manyrail_fuzz::try_policy(&policy);
    }
});
