//! Reads a kernel's configuration, and tells a defence from a feature.

use std::collections::BTreeMap;

/// The words that mark an option as protecting the kernel. For such an option, losing it is what
/// widens.
const DEFENCES: &[&str] = &[
    "CFI",
    "KERNEL_IBT",
    "RANDSTRUCT",
    "SECURITY",
    "ZERO_CALL_USED_REGS",
    "BUG",
    "FORTIFY",
    "HARDEN",
    "INIT_ON_",
    "INIT_STACK",
    "MITIGATION",
    "MMAP_MIN_ADDR",
    "MMAP_RND",
    "NO_FORCE",
    "PANIC_ON_",
    "RANDOM",
    "RESTRICT",
    "SECCOMP",
    "SLAB_BUCKETS",
    "STACK_END_CHECK",
    "STACKPROTECTOR",
    "STRICT_",
    "UMIP",
    "VMAP_STACK",
    "VSYSCALL_NONE",
];

/// The prefixes of options that say what the processor or the compiler could do. What uses such an
/// ability has an option of its own.
const ABILITIES: [&str; 4] =
    ["CONFIG_ARCH_HAS_", "CONFIG_ARCH_SUPPORTS_", "CONFIG_CC_HAS_", "CONFIG_HAVE_"];

/// Returns the options that are set, with their values.
pub fn parse(config: &str) -> BTreeMap<String, String> {
    let settings = config
        .lines()
        .filter(|line| line.starts_with("CONFIG_"))
        .filter_map(|line| line.split_once('='));
    settings
        .filter(|(_, value)| *value != "n")
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// Returns whether the change gives a tool more to attack: a feature that is added, or a defence
/// that is removed or set otherwise.
pub fn widens(name: &str, was_set: bool) -> bool {
    // Debugging code and the drivers of random number generators are no defences, though their
    // names have such words.
    let is_defence = !name.contains("DEBUG")
        && !name.contains("HW_RANDOM")
        && DEFENCES.iter().any(|word| name.contains(word));
    is_defence == was_set && !ABILITIES.iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ability_that_nothing_uses_does_not_widen() {
        assert!(!widens("CONFIG_ARCH_HAS_PTDUMP", false) && widens("CONFIG_PTDUMP", false));
    }

    #[test]
    fn undoing_any_of_the_hardening_widens() {
        let hardening = include_str!("../../../../kernel-configs/hardening.config");
        let settings = hardening.lines().filter(|line| line.starts_with("CONFIG_"));
        for (name, value) in settings.filter_map(|line| line.split_once('=')) {
            assert!(widens(name, value != "n"), "{name}");
        }
    }
}
