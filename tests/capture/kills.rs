//! A run that is killed at any moment keeps every call that it saw return.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use crate::harness::{Lab, TRACE, Target, rounds};

on!([main, nvidia]: a_run_killed_at_random_loses_nothing);

/// The words that `fixtures/failures/busy.hip` keeps in a file: its pid, and then how many calls
/// each thread has seen return.
fn seen(lab: &Lab) -> Vec<u64> {
    std::fs::read(lab.path("seen"))
        .unwrap()
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_le_bytes(*word))
        .collect()
}

/// How many copies, launches and waits have returned, by the number that the fixture gives the thread.
fn recorded(calls: &[Value]) -> HashMap<usize, u64> {
    let mut threads = HashMap::new();
    for call in calls.iter().filter(|call| call["status"] == 0) {
        let function = call["function"].as_str().unwrap();
        if ["Memcpy", "LaunchKernel", "StreamSynchronize"]
            .iter()
            .any(|part| function.contains(part))
        {
            let number = || call["args"]["size"].as_u64().unwrap() as usize / 4 - 64;
            threads.entry(call["thread"].as_u64()).or_insert_with(|| (number(), 0)).1 += 1;
            // Only a copy of pinned memory may lack its bytes.
            let is_late = call["notes"].to_string().contains("not yet");
            assert!(!is_late || call["args"].to_string().contains("pinned"), "{call}");
        }
    }
    threads.into_values().collect()
}

fn a_run_killed_at_random_loses_nothing(target: Target) {
    let mut random = fastrand::Rng::with_seed(target as u64);
    // The first signal also goes to hrr. The fixture answers the last one with `_exit`.
    let signals = [Signal::KILL, Signal::KILL, Signal::ABORT, Signal::SEGV, Signal::USR1];
    for round in 0..rounds(signals.len()) {
        let (lab, threads) = (Lab::new(target), random.choice([1, 2, 8]).unwrap());
        lab.install("failures/busy");
        std::fs::write(lab.path("seen"), [0; 4096]).unwrap();
        let mut command =
            lab.command(&["capture", "--timeout=60", target.gpu(), "./app", &threads.to_string()]);
        let mut hrr = command.process_group(0).stderr(Stdio::null()).spawn().unwrap();
        // Most runs are killed at work, and some while the runtime is still starting. Only SIGKILL
        // is sent that early, since the runtime's compiler then handles the other signals itself.
        let (signal, is_for_all) = (signals[round % signals.len()], round % signals.len() == 0);
        let (word, longest) =
            if signal == Signal::KILL && random.bool() { (0, 300_000) } else { (1, 60_000) };
        while seen(&lab)[word] == 0 {
            assert!(hrr.try_wait().unwrap().is_none(), "it ended by itself");
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(random.u64(..longest)));
        match is_for_all {
            true => kill_process_group(Pid::from_child(&hrr), signal).unwrap(),
            false => kill_process(Pid::from_raw(seen(&lab)[0] as i32).unwrap(), signal).unwrap(),
        }
        hrr.wait().unwrap();
        while hrr_format::is_being_written(&lab.path(TRACE)) {
            std::thread::sleep(Duration::from_millis(1));
        }

        let recorded = recorded(&lab.calls());
        for (thread, seen) in seen(&lab)[1..=threads].iter().enumerate() {
            let recorded = recorded.get(&thread).copied().unwrap_or(0);
            assert!(
                (*seen..=seen + 1).contains(&recorded),
                "thread {thread} saw {seen}, and has {recorded}"
            );
        }
        lab.hrr(&["verify", TRACE]).exits(if is_for_all { 3 } else { 0 });
        let report = lab.replay_text(&["--json"]).json();
        assert!(report["differences"] == json!([]) && report["counts"].is_object());
        for gap in
            report["left_out"].as_array().unwrap().iter().map(|gap| gap["reason"].as_str().unwrap())
        {
            assert!(
                gap.contains("never returned in the recording, so")
                    || gap.contains("had not reached it")
            );
        }
        let exit = if signal == Signal::USR1 {
            json!({"code": 3})
        } else {
            json!({"signal": signal.as_raw()})
        };
        assert_eq!(report["recorded_exit"], if is_for_all { Value::Null } else { exit });
    }
}
