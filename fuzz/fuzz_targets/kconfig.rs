//! Fuzzes the parsers of kernel configurations and their fragments.
#![no_main]

#[expect(dead_code)]
#[path = "../../xtask/src/kconfig.rs"]
mod kconfig;

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(kconfig::Config::parse(text).enabled_count() <= text.lines().count());
    for setting in kconfig::parse_fragment("fragment", text).unwrap_or_default() {
        assert!(setting.name.starts_with("CONFIG_") && !setting.reason.is_empty());
    }
});
