//! Gives the native frames of a trace their functions, files and lines, and the frames of generated
//! Python code the lines that it was generated from.
//!
//! This opens the paths that the trace names, so it is only for a trace that has just been
//! recorded.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use addr2line::Loader;
use hrr_format::{Line, Trace};

use super::inductor;

/// These limits keep each note that is added to the trace well below the format's limit.
const LONGEST: usize = 512;
const MOST_INLINED: usize = 8;
const IN_ONE_NOTE: usize = 256;

fn lines_at(loader: &Loader, offset: u64) -> Vec<Line> {
    let name = |symbol: &[u8]| hrr_analysis::demangle(symbol).chars().take(LONGEST).collect();
    let mut frames = loader.find_frames(offset).ok();
    let frames = std::iter::from_fn(|| frames.as_mut()?.next().ok()?);
    let mut lines: Vec<_> = frames
        .map(|frame| Line {
            function: frame
                .function
                .as_ref()
                .map_or(String::new(), |it| name(it.raw_name().unwrap_or_default().as_bytes())),
            file: frame
                .location
                .as_ref()
                .and_then(|it| it.file)
                .unwrap_or_default()
                .chars()
                .take(2 * LONGEST)
                .collect(),
            line: frame.location.and_then(|it| it.line).unwrap_or(0),
        })
        .collect();
    // The outermost frames are the likeliest to be the user's.
    lines.drain(..lines.len().saturating_sub(MOST_INLINED));
    let symbol = || {
        loader
            .find_symbol(offset)
            .map(|it| Line { function: name(it.as_bytes()), ..Line::default() })
    };
    if lines.is_empty() { symbol().into_iter().collect() } else { lines }
}

/// The user's lines go before the generated one, as if they had been inlined there.
fn generated_frames(trace: &Trace) -> Vec<(u32, Vec<Line>)> {
    let mut files = BTreeMap::new();
    let frames = (0..).zip(&trace.stacks().locations).filter(|(_, it)| it.module.is_empty());
    let frames = frames.filter_map(|(number, it)| Some((number, it.lines.first()?)));
    let frames = frames.filter(|(_, line)| hrr_analysis::is_generated(&line.file)).filter_map(
        |(number, line)| {
            let all = files
                .entry(&line.file)
                .or_insert_with(|| inductor::lines_of(Path::new(&line.file)));
            let own = all
                .get(&line.line)?
                .iter()
                .filter(|it| it.file.len() + it.function.len() <= 3 * LONGEST);
            Some((number, own.chain([line]).cloned().collect()))
        },
    );
    frames.collect()
}

/// Looks up each frame in its module's debug information, and appends the results to the trace.
pub fn symbolise(path: &Path) -> io::Result<()> {
    let Ok(trace) = Trace::open(path) else { return Ok(()) };
    let mut modules = BTreeMap::<_, Vec<_>>::new();
    for (number, location) in
        (0..).zip(&trace.stacks().locations).filter(|(_, it)| !it.module.is_empty())
    {
        modules.entry(location.module.clone()).or_default().push((number, location.offset));
    }
    let mut named = generated_frames(&trace);
    drop(trace);
    for (module, locations) in modules.into_iter().filter(|(module, _)| Path::new(module).is_file())
    {
        let Ok(loader) = Loader::new(module) else { continue };
        named.extend(
            locations.into_iter().map(|(number, offset)| (number, lines_at(&loader, offset))),
        );
    }
    named.chunks(IN_ONE_NOTE).try_for_each(|lines| hrr_format::add_source_lines(path, lines.into()))
}
