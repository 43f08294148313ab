//! `hrr dump`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use hrr_analysis::Filter;
use hrr_api::Element;
use hrr_engine::files::{Output, TraceSet};
use hrr_engine::tasks::npy::{self, Request};

use super::flags::{self, Device, Machine};
use crate::frontend::Cli;
use crate::render::{self, messages};
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Dump {
    /// A trace that `hrr capture` wrote, or the name of a set of traces
    trace: PathBuf,
    /// Only this call, or this range of them, such as 41..60
    #[arg(long, value_name = "RANGE", value_parser = flags::calls)]
    calls: Option<RangeInclusive<u64>>,
    /// Only calls to functions with this in their names
    #[arg(long, value_name = "TEXT")]
    function: Option<String>,
    /// Only calls on this stream: its number, `null` or `per-thread`
    #[arg(long)]
    stream: Option<String>,
    /// Only calls about kernels with this in their names
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Saving a buffer")]
    save: Save,
}

#[derive(clap::Args)]
struct Save {
    /// A buffer's number, a name such as "block 7", or a device variable's name
    #[arg(long, value_name = "BUFFER", requires_all = ["at", "output"], conflicts_with_all = ["calls", "function", "stream", "kernel", "json"])]
    save: Option<String>,
    /// Save the buffer as it is after this call's work has finished
    #[arg(long, value_name = "CALL", requires = "save", value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    at: Option<u64>,
    /// The .npy file to write
    #[arg(short, long, value_name = "FILE", requires = "save")]
    output: Option<PathBuf>,
    /// Replace the output if it exists
    #[arg(long, requires = "save")]
    force: bool,
    /// The type of the buffer's elements; auto takes it and the shape from the trace; bf16 and f8 are widened to f32
    #[arg(long, default_value = "u8", ignore_case = true, value_parser = element())]
    dtype: DataType,
    /// The array's shape, such as 64,128 [default: all of it, flat]
    #[arg(long, value_delimiter = ',', requires = "save")]
    shape: Vec<u64>,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    machine: Machine,
}

/// `None` for the type that the trace tells.
#[derive(Clone, Copy)]
struct DataType(Option<Element>);

fn element() -> impl TypedValueParser<Value = DataType> {
    let names = ["auto"].into_iter().chain(Element::ALL.map(Element::name));
    PossibleValuesParser::new(names).map(|name| DataType(Element::named(&name)))
}

pub fn run(cli: &Cli, args: &Dump) -> anyhow::Result<u8> {
    if let Save { save: Some(buffer), at: Some(call), output: Some(path), .. } = &args.save {
        let Save { dtype, shape, device, machine, force, .. } = &args.save;
        let request = Request { buffer, call: *call, element: dtype.0, shape };
        let saved = npy::save(
            cli,
            &args.trace,
            &request,
            &machine.target(*device),
            Output::new(path, *force),
        )?;
        say(messages::saved(&saved, *call, path));
        messages::saved_type(&saved, dtype.0).into_iter().for_each(say);
        return Ok(0);
    }
    let filter = Filter {
        calls: args.calls.clone(),
        function: args.function.clone(),
        stream: args.stream.clone(),
        kernel: args.kernel.clone(),
    };
    let set = TraceSet::open(&args.trace)?;
    render::dump::write(&set, &filter, args.json, std::io::stdout().lock(), |trace| {
        // Damage comes first among what a trace lacks, and is reported as the command's error.
        messages::incomplete(&trace.missing()).skip(trace.is_damaged().into()).for_each(say);
    })?;
    if set.is_incomplete() {
        messages::incomplete_set(&set.absent).into_iter().for_each(say);
    }
    set.require_undamaged()?;
    Ok(0)
}
