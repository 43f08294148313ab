//! Lists the kernels of a trace, and saves their code.

use std::io::Write;
use std::path::Path;

use hrr_analysis::{CallFormatter, Launched, UsedKernel, used_kernels};

use super::snapshots::require_call;
use crate::error::{Error, Result};
use crate::files::{Output, TraceSet};

/// Which kernels are wanted. With neither field, all that are launched.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub call: Option<u64>,
    /// A part of the name or of the symbol, in upper or lower case.
    pub name: Option<&'a str>,
}

pub struct Kernels {
    pub set: TraceSet,
    pub kernels: Vec<UsedKernel>,
    /// What the chosen call gives its kernel.
    pub launched: Option<Launched>,
}

pub fn list(name: &Path, choice: Choice) -> Result<Kernels> {
    let set = TraceSet::open_one(name)?;
    let trace = &set.first().trace;
    choice.call.map(|call| require_call(trace, call)).transpose()?;
    let mut kernels = used_kernels(trace, choice.call)?;
    if let Some(part) = choice.name.map(str::to_lowercase) {
        // A whole symbol may also be the start of another.
        let is_whole = |it: &UsedKernel| Some(&it.symbol[..]) == choice.name;
        let has_whole = kernels.iter().any(is_whole);
        let has_part = |text: &String| text.to_lowercase().contains(part.trim_end_matches('…'));
        kernels.retain(|it| match has_whole {
            true => is_whole(it),
            false => [&it.kernel, &it.symbol, &it.short_name].into_iter().any(has_part),
        });
    }
    match (choice.call, choice.name) {
        (Some(call), _) if kernels.is_empty() => return Err(Error::NotALaunch(call)),
        (_, Some(name)) if kernels.is_empty() => return Err(Error::NoLaunchedKernel(name.into())),
        _ => {}
    }
    let launched =
        CallFormatter::format_only(trace, choice.call)?.pop_first().and_then(|it| it.1.launched);
    Ok(Kernels { set, kernels, launched })
}

impl Kernels {
    /// Writes the code object that the kernels are in, and gives its size.
    pub fn save(&self, output: Output) -> Result<usize> {
        let mut found: Option<Vec<u8>> = None;
        for kernel in &self.kernels {
            let code = kernel.code_object(&self.set.first().trace)?.ok_or(Error::NoCodeToSave)?;
            if *found.get_or_insert_with(|| code.clone()) != code {
                return Err(Error::SeveralCodeObjects);
            }
        }
        let code = found.ok_or(Error::NoCodeToSave)?;
        output.write(|mut file| Ok(file.write_all(&code)?)).map(|()| code.len())
    }
}
