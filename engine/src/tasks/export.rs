//! Writes a trace as a C++ program.

use std::io::Write;

use hrr_analysis::ExportError;
use hrr_format::Trace;

use crate::error::{Error, Result};

pub fn write_cpp(trace: &Trace, out: &mut impl Write) -> Result<()> {
    if trace.header.no_data {
        return Err(Error::NoDataToExport);
    }
    hrr_analysis::write_cpp(trace, out).map_err(|refusal| match refusal {
        ExportError::UnsupportedCall(call, why) => Error::CallNotExportable { call, why },
        ExportError::Unsupported(why) => Error::NotExportable(why),
        ExportError::Trace(error) => error.into(),
        ExportError::Output(error) => error.into(),
    })
}
