//! `hrr dump`.

use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use hrr_analysis::Filter;
use hrr_format::Trace;

use crate::npy::{self, Save};
use crate::output::{json_text, printable, say};
use crate::set::{Member, Set};

#[derive(clap::Args)]
pub struct Dump {
    /// A file that `hrr capture` wrote, or the name that it was given for several
    pub trace: PathBuf,
    /// Only this call, or this range of them, such as 41..60
    #[arg(long, value_name = "RANGE", value_parser = crate::args::calls)]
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

pub fn command(args: &Dump) -> anyhow::Result<u8> {
    if let Some(buffer) = &args.save.save {
        return npy::save(&args.trace, buffer, &args.save);
    }
    let filter = Filter {
        calls: args.calls.clone(),
        function: args.function.clone(),
        stream: args.stream.clone(),
        kernel: args.kernel.clone(),
    };
    let set = Set::open(std::slice::from_ref(&args.trace))?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    let in_list = args.json && !set.is_single;
    if in_list {
        write!(out, "{{\"absent\":{},\"members\":[", json_text(&set.absent)?)?;
    }
    for (at, Member { path, trace }) in set.members.iter().enumerate() {
        let path = path.to_string_lossy();
        let between = |mark| if at > 0 { mark } else { "" };
        match (args.json, set.is_single) {
            (true, true) => write!(out, "{{")?,
            (true, false) => write!(out, "{}{{\"path\":{},", between(","), json_text(&path)?)?,
            (false, true) => {}
            (false, false) => writeln!(out, "{}{}:", between("\n"), printable(&path))?,
        }
        calls(trace, &filter, args.json, &mut out)?;
        out.flush()?;
        // Damage is the command's error.
        trace
            .missing()
            .iter()
            .skip(trace.is_damaged().into())
            .for_each(|what| say!("incomplete: {what}"));
    }
    if in_list {
        writeln!(out, "]}}")?;
    }
    out.flush()?;
    set.absent_text().filter(|_| !set.is_single).inspect(|absent| say!("incomplete: {absent}"));
    set.require_sound().map(|()| 0)
}

/// As JSON, they are the rest of an object that has been begun.
fn calls(trace: &Trace, filter: &Filter, json: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let mut between = "";
    if json {
        write!(out, "\"missing\":{},\"calls\":[", json_text(&trace.missing())?)?;
    }
    filter.tell(trace, |told| -> anyhow::Result<()> {
        Ok(match json {
            true => write!(out, "{}\n{}", std::mem::replace(&mut between, ","), json_text(&told)?),
            false => writeln!(out, "{}", printable(&told.to_string())),
        }?)
    })?;
    if json {
        writeln!(out, "\n]}}")?;
    }
    Ok(())
}
