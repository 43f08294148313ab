//! Ordinary calls take capture's fast path, and are recorded as on its slow path.

use crate::harness::{Lab, Target};

on!([main]: ordinary_calls_allocate_nothing);
on!([main, nvidia]: both_paths_write_the_same_record);

fn ordinary_calls_allocate_nothing(target: Target) {
    let lab = Lab::new(target);
    lab.install("special/ordinary -DCOUNT_ALLOCATIONS");
    let printed = lab.hrr(&["capture", target.gpu(), "./app"]).exits(0).stdout;
    let counts: Vec<u64> = printed.split_whitespace().map_while(|word| word.parse().ok()).collect();
    // The calls fill a few segments, and opening the file for each takes its path.
    assert!(counts[0] < 20, "{printed}");
    assert!(counts[1] > 0, "a readback allocates, so the counter works");
}

/// A function's first call always takes the slow path, and its later ones take the fast path.
fn both_paths_write_the_same_record(target: Target) {
    let lab = Lab::with(target, "special/ordinary", &[]);
    let calls = lab.calls();
    for name in ["LaunchKernel", "EventRecord", "StreamWaitEvent", "Async"] {
        let named = |call: &&serde_json::Value| {
            call["function"]
                .as_str()
                .is_some_and(|function| function.contains(name) && !function.contains("Memset"))
        };
        let args: Vec<_> = calls.iter().filter(named).map(|call| &call["args"]).collect();
        let each_round = if name == "LaunchKernel" { 2 } else { 1 };
        assert_eq!(args.len(), 200 * each_round, "{name}");
        assert_eq!(args[..each_round], args[199 * each_round..]);
    }
    lab.replay(&[], 0);
}
