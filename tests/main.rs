//! End-to-end tests: compiled HIP programs, real runtimes, and the `hrr` binary.
//!
//! `./do test` runs those that need no GPU. `./do nvidia` runs those that are ignored here.

#[macro_use]
mod harness;

mod bad_input;
mod capture;
mod causes;
mod check;
mod chips;
mod code_objects;
mod coverage;
mod damage;
mod diff;
mod digests;
mod failures;
mod families;
mod generated;
mod golden;
mod habits;
mod host_memory;
mod interpreter;
mod kills;
mod machines;
mod manual;
mod mechanisms;
mod pictures;
mod processes;
mod pytorch;
mod quick;
mod real_amd;
mod reports;
mod reproducers;
mod round_trips;
mod software_gpu;
mod stability;
mod storage;
mod streaming;
mod suites;
mod table;
mod used_code;
mod ways_in;
mod windows;
