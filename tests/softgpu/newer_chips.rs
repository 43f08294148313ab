//! The fixtures round-trip on one chip of each family after CDNA 3.

use crate::harness::{Lab, Target};
use crate::replay::round_trips::FIXTURES;

const CHIPS: [&str; 4] = ["gfx950", "gfx1100", "gfx1151", "gfx1201"];

/// Each fixture is built once, with code for all the chips.
fn round_trip(target: Target, fixture: &str, chips: &[&str]) {
    let flags: String = chips.iter().map(|chip| format!(" --offload-arch={chip}")).collect();
    for chip in chips {
        let mut lab = Lab::new(target);
        lab.set("HRR_SOFTGPU_ARCH", *chip);
        lab.capture(&format!("{fixture}{flags}"), &[]);
        assert_eq!(lab.chip(), *chip);
        assert_ne!(lab.replay(&[], 0)["counts"]["readbacks"], 0);
    }
}

fn the_basic_fixtures(target: Target) {
    FIXTURES.iter().for_each(|fixture| round_trip(target, fixture, &CHIPS));
}

/// `batched_operations` is absent because ROCm 7.2 cannot run it on any chip.
fn the_families(target: Target) {
    let names = "callbacks cooperative device_services devices graph_capture graph_nodes graph_updates \
        host_memory managed_advice many_threads odds_and_ends pools rocm7_calls sparse_host_memory \
        variables virtual_memory wait_value";
    names.split(' ').for_each(|name| round_trip(target, &format!("families/{name}"), &CHIPS));
    round_trip(
        target,
        &format!("families/per_thread_streams {}", target.per_thread_flag()),
        &CHIPS,
    );
}

/// A gfx950 has no images.
fn images(target: Target) {
    for name in ["arrays", "texture_references", "textures"] {
        round_trip(target, &format!("families/{name}"), &CHIPS[1..]);
    }
}

fn the_library_of_mathematics(target: Target) {
    for flags in ["-O2", "-O0", "-O2 -mwavefrontsize64"] {
        let chips = if flags == "-O2" { &CHIPS[..] } else { &["gfx1100", "gfx1201"] };
        round_trip(target, &format!("special/mathematics {flags}"), chips);
    }
}

on!([rocm7]: the_basic_fixtures, the_families, images, the_library_of_mathematics);
