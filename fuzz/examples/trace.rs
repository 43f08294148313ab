#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    hrr_fuzz::trace(bytes);
});
