//! Writes a trace as a C++ program.

use std::io::Write;

use hrr_analysis::Refusal;
use hrr_format::Trace;

use crate::error::{Error, Result};

pub fn write_cpp(trace: &Trace, out: &mut impl Write) -> Result<()> {
    if trace.header.no_data {
        return Err(Error::NoDataToExport);
    }
    hrr_analysis::write_cpp(trace, out).map_err(|refusal| match refusal {
        Refusal::At(call, why) => Error::CallNotExportable { call, why },
        Refusal::Because(why) => Error::NotExportable(why),
        Refusal::Trace(error) => error.into(),
        Refusal::Output(error) => error.into(),
    })
}
