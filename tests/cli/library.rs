//! The engine, used by a program that is not `hrr`.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use hrr_engine::files::{Output, TraceSet};
use hrr_engine::process::Gpu;
use hrr_engine::record::{self, Captured, NoTrace, Recording};
use hrr_engine::replay::{self, Target as ReplayTarget, Verdict};
use hrr_engine::{Error, Event, Frontend, Library};

use crate::harness::{Lab, TRACE, Target, binary};

struct TestFrontend {
    hrr: PathBuf,
    /// The capture library and the software GPU.
    libraries: Vec<PathBuf>,
    passes: Cell<u32>,
}

impl TestFrontend {
    fn new(lab: &Lab) -> Self {
        let preload = lab.hrr(&["preload", "--gpu=soft"]).exits(0).stdout;
        let libraries = preload.trim().split(':').map(PathBuf::from).collect();
        Self { hrr: binary(), libraries, passes: Cell::new(0) }
    }

    fn record(&self, program: PathBuf, trace: &Path) -> Recording<'_> {
        let options = record::Options { program, gpu: Gpu::Soft, ..Default::default() };
        match record::capture(self, &options, Output::new(trace, false), Stdio::null()).unwrap() {
            Captured::Ran(recording) => recording,
            Captured::NotStarted(why) => panic!("{why:?}"),
        }
    }
}

impl Frontend for TestFrontend {
    fn hrr(&self) -> &Path {
        &self.hrr
    }

    fn library(&self, library: Library) -> Result<PathBuf, Error> {
        Ok(self.libraries[library as usize].clone())
    }

    fn notify(&self, event: Event) {
        match event {
            Event::Progress { done, total } => assert!(done <= total || total == 0),
            Event::PassesEnded => self.passes.set(self.passes.get() + 1),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn another_program_records_and_replays() {
    let lab = Lab::new(Target::System);
    lab.install("vector_add");
    let frontend = TestFrontend::new(&lab);
    let traces = frontend.record(lab.path("app"), &lab.path(TRACE)).traces.unwrap();

    let target = ReplayTarget { gpu: Gpu::Soft, ..Default::default() };
    let options = replay::Options { target, repeat: 2, ..Default::default() };
    let set = TraceSet::find(&traces).unwrap();
    let report = replay::replay_one(&frontend, &set, &options).unwrap().report;
    assert_eq!((report.verdict(), frontend.passes.get()), (Verdict::Verified, 2));
    assert_eq!(report.counts.unwrap().bytes_read_back, 4000);
}

#[test]
fn what_goes_wrong_comes_back_as_a_value() {
    let lab = Lab::new(Target::System);
    let (frontend, trace) = (TestFrontend::new(&lab), lab.path(TRACE));
    assert!(matches!(frontend.record("true".into(), &trace).traces, Err(NoTrace::NoGpuCall)));
    assert!(matches!(
        TraceSet::open(&trace),
        Err(Error::Trace { error: hrr_format::Error::Missing, .. })
    ));
}
