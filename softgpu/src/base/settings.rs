//! The environment variables that configure the software GPU.

use std::sync::LazyLock;

use super::devices;

/// Reads the variable `name`. A value that does not parse is ignored, with a warning that gives
/// `advice`.
pub fn read<T>(name: &str, advice: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let text = std::env::var_os(name)?;
    text.to_str().map(str::trim).and_then(parse).or_else(|| {
        eprintln!("hrr: ignoring {name}={text:?}: give {advice}");
        None
    })
}

pub static DEVICES: LazyLock<usize> = LazyLock::new(|| {
    let parse = |text: &str| text.parse().ok().filter(|count| (1..=devices::MAX).contains(count));
    read("HRR_SOFTGPU_DEVICES", &format!("a number from 1 to {}", devices::MAX), parse).unwrap_or(1)
});

/// The byte that all new device memory holds.
pub static FILL: LazyLock<Option<u8>> = LazyLock::new(|| {
    read("HRR_SOFTGPU_FILL", "one byte, such as 0xA5", |text| {
        match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(digits) => u8::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        }
    })
});

/// Shuffles the work-groups of a launch and the waves of a group. With 0 they run in the order of
/// their ids.
pub static SEED: LazyLock<u64> = LazyLock::new(|| {
    read("HRR_SOFTGPU_SEED", "a whole number", |text| text.parse().ok()).unwrap_or(0)
});

pub static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let parse = |text: &str| text.parse().ok().filter(|count| (1..=1024).contains(count));
    read("HRR_SOFTGPU_THREADS", "a number from 1 to 1024", parse)
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
});

/// Optional checks for mistakes that hardware does not report.
#[derive(Clone, Copy, Default)]
pub struct Checks {
    pub races: bool,
    pub barriers: bool,
    pub bounds: bool,
}

pub static CHECKS: LazyLock<Checks> = LazyLock::new(|| {
    let parse = |text: &str| {
        text.split(',').map(str::trim).filter(|word| !word.is_empty()).try_fold(
            Checks::default(),
            |on, word| match word {
                "races" => Some(Checks { races: true, ..on }),
                "barriers" => Some(Checks { barriers: true, ..on }),
                "bounds" => Some(Checks { bounds: true, ..on }),
                "all" => Some(Checks { races: true, barriers: true, bounds: true }),
                _ => None,
            },
        )
    };
    read("HRR_SOFTGPU_CHECKS", "`all`, or some of races,barriers,bounds", parse).unwrap_or_default()
});

/// Whether the runtime is told that the host can load from and store to all device memory.
pub static LARGE_BAR: LazyLock<bool> = LazyLock::new(|| switch("HRR_SOFTGPU_LARGE_BAR"));

/// Whether a variable is 1. It is off if it is 0 or unset.
pub fn switch(name: &str) -> bool {
    read(name, "0 or 1", |text| ["0", "1"].contains(&text).then_some(text == "1")).unwrap_or(false)
}
