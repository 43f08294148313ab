//! One launch as the Python package shows it: what it was given, and how it did when replayed alone.

use hrr_analysis::{ArgumentBuffer, KernelLaunch};
use hrr_api::LaunchShape;
use hrr_engine::Result;
use hrr_engine::tasks::relaunch::Relaunched;
use serde_json::{Value, json};

use super::{count, replay};
use crate::terminal::Line;

/// A struct may hold hundreds of pointers.
const MOST_POINTERS: usize = 8;

fn add_shape(json: &mut Value, shape: Option<LaunchShape>) {
    json["grid"] = json!(shape.map(|it| it.grid));
    json["block"] = json!(shape.map(|it| it.block));
    json["shared"] = json!(shape.map(|it| it.shared));
}

fn shape_text(shape: Option<LaunchShape>) -> String {
    shape.map_or(String::new(), |LaunchShape { grid, block, shared }| {
        format!(", grid {grid:?}, block {block:?}, {shared} B of dynamic shared memory")
    })
}

pub fn json(KernelLaunch { call, node, described, .. }: &KernelLaunch) -> Value {
    let mut json = json!(described.launched);
    (json["call"], json["node"]) = (json!(call), json!(node));
    (json["site"], json["range"]) = (json!(described.site), json!(described.range));
    add_shape(&mut json, described.shape);
    json
}

fn contents(buffer: &ArgumentBuffer) -> String {
    let bytes = buffer.range.end - buffer.range.start;
    match (buffer.tensor, buffer.element) {
        (Some(tensor), _) => format!("{} {:?}", tensor.element.name(), tensor.shape()),
        (None, Some(element)) => format!("{} [{}]", element.name(), bytes / element.width() as u64),
        (None, None) => count(bytes, "byte"),
    }
}

pub fn lines(KernelLaunch { call, node, described, buffers }: &KernelLaunch) -> Vec<String> {
    let launched = &described.launched;
    let node = node.map_or(String::new(), |node| format!(", the node of call {node}"));
    let shape = shape_text(described.shape);
    let mut lines = vec![format!("call {call}{node}: {}{shape}", launched.short_name)];
    lines.extend(described.site.iter().map(|site| format!("  at {site}")));
    lines.extend(described.range.iter().map(|range| format!("  in {range}")));
    for (index, argument) in launched.arguments.iter().enumerate() {
        let name = argument.name.as_ref().map_or(String::new(), |name| format!(" {name}"));
        let head = format!("  {index}{name}: {}", argument.short_value_text());
        match &buffers.iter().filter(|it| it.argument == index).collect::<Vec<_>>()[..] {
            [only] if argument.bytes.len() == 16 => {
                lines.push(format!("{head} -> {}", contents(only)))
            }
            inner => {
                let one = |it: &&ArgumentBuffer| {
                    format!("      pointer_at={} -> {}", it.pointer_at, contents(it))
                };
                lines.extend([head].into_iter().chain(inner.iter().take(MOST_POINTERS).map(one)));
                let more = inner.len().saturating_sub(MOST_POINTERS);
                lines.extend((more > 0).then(|| format!("      and {more} more")));
            }
        }
    }
    lines
}

/// The JSON of a replay, with the launch's shape, and its time as `seconds`.
pub fn replayed_json(relaunched: &Relaunched) -> Result<Value> {
    let mut json = replay::json(&relaunched.member().trace, &relaunched.replayed.report)?;
    json["seconds"] = json!(relaunched.seconds);
    add_shape(&mut json, relaunched.shape);
    Ok(json)
}

pub fn replayed_lines(relaunched: &Relaunched) -> Result<Vec<String>> {
    let Relaunched { replayed, seconds, call, shape, .. } = relaunched;
    let time = seconds.map_or("was not timed".into(), |it| {
        format!("took {:.1?}", std::time::Duration::from_secs_f64(it))
    });
    let head = [
        format!("call {call} alone {time}{}", shape_text(*shape)),
        "Below, the calls are those of the extracted launch, and \"recorded\" is the unchanged launch's output.".into(),
        String::new(),
    ];
    let member = relaunched.member();
    let report = replay::lines(&member.trace, &member.path, replayed)?;
    // A command for the temporary trace would be of no use.
    let path = member.path.display().to_string();
    let report = report.into_iter().map(Line::into_text).filter(|it| !it.contains(&path));
    Ok(head.into_iter().chain(report).collect())
}
