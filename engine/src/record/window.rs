//! Cuts a trace down to its window: the part of a long run that the user asked for.

use std::cell::Cell;
use std::path::Path;

use hrr_analysis::WindowCut;
use hrr_api::{Api, Function, HostRecordKind, OwnCall};
use hrr_format::{Call, Exit, NO_THREAD, Outcome, TraceBuilder};

use crate::error::{Error, Result};
use crate::files::{self, Output, rewrite};

/// Writes the window's calls, and the earlier ones that they need, over `output`.
pub fn cut_window(path: &Path, output: &Path) -> Result<()> {
    let mut trace = files::open(path)?;
    let cut = WindowCut::of(&trace).map_err(|error| Error::Trace { path: path.into(), error })?;
    let cut = cut.ok_or(Error::WindowNeverOpened)?;
    // How the run ended later says nothing of the window.
    for end in trace.header.end.iter_mut().filter(|_| cut.is_closed) {
        (end.exit, end.timeout) = (Exit::Code(0), None);
    }
    let (functions, launching_thread) = (Function::all_of(&trace), Cell::new(None));
    let copy = |builder: &mut TraceBuilder, call: Call| {
        let function = functions[call.function];
        if cut.keeps(call.number)
            && function.is_none_or(|it| it.host_record_kind() != Some(HostRecordKind::Window))
        {
            if call.thread != NO_THREAD && function.is_some_and(|it| it.is_launch()) {
                launching_thread.set(Some(call.thread));
            }
            builder.copy(call)?;
        }
        Ok(())
    };
    // Work that faults after the window has closed must still get to do so.
    let wait = |builder: &mut TraceBuilder| {
        let name = Api::of_trace(&trace).own_name(OwnCall::SynchronizeDevice);
        match launching_thread.get().zip(name).filter(|_| cut.is_closed) {
            Some((thread, name)) => builder
                .add(name, &Call { thread, outcome: Some(Outcome::default()), ..Call::default() })
                .map(drop),
            None => Ok(()),
        }
    };
    Output::new(output, true).write(|file| Ok(rewrite(&trace, file.path(), copy, wait)?))
}
