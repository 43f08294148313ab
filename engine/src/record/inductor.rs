//! Gives a frame in code that `torch.compile` generated the lines of the user's source.
//!
//! Inductor's generated file says in comments which operations each launch is made of. Its cache
//! holds the graph of those operations as text, with the user's line above each. Neither is an
//! interface, so whatever cannot be matched keeps the generated line.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hrr_format::Line;

/// How many of the cache's graphs are opened, the nearest in time first.
const MOST_GRAPHS: usize = 64;
/// The most lines that one launch is given.
const MOST_LINES: usize = 7;
const SOURCES: &str = "Source Nodes: [";

/// An operation of the graph that was compiled.
struct Node<'a> {
    name: &'a str,
    operation: &'a str,
    /// The type and the shape of its result.
    result: &'a str,
    line: Option<Line>,
}

/// A line of the generated file that launches something.
struct Launch<'a> {
    line: u32,
    /// A generated kernel's name, or a library's operation.
    callee: &'a str,
    /// The names that the program's operations had before they were broken down.
    sources: Vec<&'a str>,
}

/// A generated kernel, as it was written for its first launch. Later launches may share it.
#[derive(Default)]
struct Kernel<'a> {
    /// Each source of that launch, with its nodes.
    sources: Vec<(&'a str, Vec<&'a str>)>,
    /// The node whose result it stores first.
    result: &'a str,
}

/// Reads lines such as `# File: a.py:12 in forward, code: …` and `mul_2: "f16[8]" = torch.ops.aten.mul.Tensor(…)`.
fn nodes(graph: &str) -> Vec<Node<'_>> {
    let (mut all, mut line) = (Vec::new(), None);
    for text in graph.lines().map(str::trim).skip_while(|it| !it.starts_with("# File: ")) {
        if let Some(place) = text.strip_prefix("# File: ") {
            line = place.split_once(", code:").and_then(|(place, _)| {
                let (place, function) = place.rsplit_once(" in ")?;
                let (file, line) = place.rsplit_once(':')?;
                Some(Line {
                    function: function.into(),
                    file: file.into(),
                    line: line.parse().ok()?,
                })
            });
        } else if text.starts_with('#') {
            line = line.filter(|_| !text.starts_with("# No stacktrace"));
        } else if text.starts_with("return ") {
            break;
        } else if let Some((left, right)) = text.split_once(" = ") {
            let (name, result) = left.split_once(": ").unwrap_or((left, ""));
            let operation = right.split('(').next().unwrap_or_default();
            all.push(Node { name, operation, result, line: line.clone() });
        }
    }
    all
}

fn launches_and_kernels(generated: &str) -> (Vec<Launch<'_>>, HashMap<&str, Kernel<'_>>) {
    let (mut launches, mut kernels) = (Vec::new(), HashMap::new());
    let (mut sources, mut kernel) = (Vec::new(), Kernel::default());
    for (text, line) in generated.lines().map(str::trim).zip(1..) {
        if let Some(comment) = text.strip_prefix('#').map(str::trim) {
            if let Some((_, names)) = comment.split_once(SOURCES) {
                sources = names.split(']').next().unwrap_or_default().split(", ").collect();
                kernel = Kernel::default();
                kernel.sources = sources.iter().map(|name| (*name, Vec::new())).collect();
            } else if let Some((name, nodes)) = comment.split_once(" => ") {
                let own = kernel.sources.iter_mut().filter(|(own, _)| *own == name);
                own.for_each(|(_, own)| own.extend(nodes.split(", ")));
            } else if let Some(results) = comment.strip_prefix("return %") {
                kernel.result = results.split(',').next().unwrap_or_default();
            }
        } else if let Some((name, _)) = text.split_once(" = async_compile.") {
            kernels.insert(name, std::mem::take(&mut kernel));
            sources.clear();
        } else if let Some((callee, _)) = text.split_once('(').filter(|_| !sources.is_empty()) {
            let callee = callee.rsplit(' ').next().unwrap_or_default();
            let operation = ["extern_kernels.", "torch.ops.aten."]
                .iter()
                .find_map(|it| callee.strip_prefix(it));
            if let Some(callee) = callee.strip_suffix(".run").or(operation) {
                launches.push(Launch { line, callee, sources: std::mem::take(&mut sources) });
            }
        }
    }
    (launches, kernels)
}

/// The line of the `nth` of `count` operations that are like these nodes, if that is certain.
fn line_among<'a>(alike: &[&'a Node], nth: usize, count: usize) -> Option<&'a Line> {
    let all_agree = alike.iter().all(|it| it.line == alike[0].line);
    alike
        .get(if all_agree { 0 } else { nth })
        .filter(|_| all_agree || alike.len() == count)?
        .line
        .as_ref()
}

/// By the generated file's lines that launch something, the user's lines. That of the result is first.
fn user_lines(generated: &str, graph: &str) -> HashMap<u32, Vec<Line>> {
    let (nodes, (mut launches, kernels)) = (nodes(graph), launches_and_kernels(generated));
    let named: HashMap<_, _> = nodes.iter().map(|it| (it.name, it)).collect();
    let last_node = |names: &[&str]| named.get(names.last()?).copied();
    let defined = kernels.values().flat_map(|it| &it.sources);
    let defined: HashMap<_, _> =
        defined.filter_map(|(name, nodes)| Some((*name, last_node(nodes)?))).collect();
    // A backward graph has no earlier form, so there a source's name is a node's.
    let is_backward = generated.lines().next().is_some_and(|it| it.contains("_backward"));
    let known = |name: &str| defined.get(name).or(named.get(name).filter(|_| is_backward)).copied();

    // Sources are numbered in the graph's order, in which launches need not be.
    let number = |name: &str| name.rsplit_once('_').and_then(|(_, it)| it.parse::<u64>().ok());
    launches.sort_by_key(|it| (it.callee, number(it.sources[0]), it.line));
    let mut found = HashMap::new();
    for same in launches.chunk_by(|a, b| a.callee == b.callee) {
        let kernel = kernels.get(same[0].callee);
        let sources = kernel.map_or(&[][..], |it| &it.sources);
        let first =
            kernel.and_then(|it| sources.iter().position(|(_, nodes)| nodes.contains(&it.result)));
        let prefix = format!("torch.ops.aten.{}", same[0].callee);
        let alike = |at: usize| -> Vec<&Node> {
            let model = sources.get(at).and_then(|(_, nodes)| last_node(nodes));
            let fits = |it: &&Node| match model {
                Some(model) => (it.operation, it.result) == (model.operation, model.result),
                None => it
                    .operation
                    .strip_prefix(&prefix)
                    .is_some_and(|it| it.is_empty() || it.starts_with('.')),
            };
            nodes.iter().filter(fits).collect()
        };
        let alike: Vec<_> = (0..sources.len().max(1)).map(alike).collect();
        for (nth, launch) in same.iter().enumerate() {
            let count = launch.sources.len();
            let line = |at: usize| match (known(launch.sources.get(at)?), kernel) {
                (Some(node), _) => node.line.as_ref(),
                (None, Some(_)) if sources.len() != count => None,
                (None, _) => line_among(alike.get(at).unwrap_or(&alike[0]), nth, same.len()),
            };
            let mut lines = Vec::new();
            for line in first.into_iter().chain((0..count).rev()).filter_map(line) {
                if lines.len() < MOST_LINES && !lines.contains(line) {
                    lines.push(line.clone());
                }
            }
            found.insert(launch.line, lines);
        }
    }
    found
}

/// The cache's entry for a generated file, which holds that file's name.
fn graph_of(generated: &Path) -> Option<String> {
    let children =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
    let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    let (name, written) = (generated.file_stem()?.to_str()?, modified(generated)?);
    let cache = generated.parent()?.parent()?.join("fxgraph");
    let mut entries: Vec<_> = children(cache).flat_map(children).flat_map(children).collect();
    entries.sort_by_cached_key(|path| {
        modified(path).map(|it| it.duration_since(written).unwrap_or_else(|early| early.duration()))
    });
    let texts = entries.into_iter().take(MOST_GRAPHS).filter_map(|path| std::fs::read(path).ok());
    texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).find(|text| text.contains(name))
}

/// [`user_lines`] for the generated file at a path. It is empty if the files are gone.
pub fn lines_of(generated: &Path) -> HashMap<u32, Vec<Line>> {
    let both =
        std::fs::read_to_string(generated).ok().and_then(|text| Some((text, graph_of(generated)?)));
    both.map(|(generated, graph)| user_lines(&generated, &graph)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRAPH: &str = r#"
        # File: /m.py:3 in forward, code: h = relu(x @ w)
        mm: "f16[8, 8]" = torch.ops.aten.mm.default(x, w)
        relu: "f16[8, 8]" = torch.ops.aten.relu.default(mm)

        # File: /m.py:4 in forward, code: h = h * gain
        mul: "f16[8, 8]" = torch.ops.aten.mul.Tensor(relu, gain)

        # File: /m.py:5 in forward, code: h = relu(h @ w)
        mm_1: "f16[8, 8]" = torch.ops.aten.mm.default(mul, w)
        relu_1: "f16[8, 8]" = torch.ops.aten.relu.default(mm_1)

        # File: /m.py:6 in forward, code: return h * 2
        mul_1: "f16[8, 8]" = torch.ops.aten.mul.Tensor(relu_1, two)
        return (mul_1,)
    "#;

    const GENERATED: &str = "# AOT ID: ['0_forward']
        # Topologically Sorted Source Nodes: [h, h_1], Original ATen: [aten.relu, aten.mul]
        #   h => relu
        #   h_1 => mul
        #   return %mul
        fused_0 = async_compile.triton('fused_0', '')
        # Topologically Sorted Source Nodes: [matmul], Original ATen: [aten.mm]
        extern_kernels.mm(x, w, out=buf0)
        # Topologically Sorted Source Nodes: [h, h_1], Original ATen: [aten.relu, aten.mul]
        stream0 = get_raw_stream(0)
        fused_0.run(buf0, gain)
        # Topologically Sorted Source Nodes: [matmul_1], Original ATen: [aten.mm]
        extern_kernels.mm(buf0, w, out=buf1)
        # Topologically Sorted Source Nodes: [h_2, mul_1], Original ATen: [aten.relu, aten.mul]
        fused_0.run(buf1, two)
    ";

    fn numbers(graph: &str, launch: u32) -> Vec<u32> {
        user_lines(GENERATED, graph)[&launch].iter().map(|it| it.line).collect()
    }

    #[test]
    fn each_launch_gets_the_lines_of_its_operations_with_that_of_its_result_first() {
        let found = [8, 11, 13, 15].map(|launch| numbers(GRAPH, launch));
        assert_eq!(found, [vec![3], vec![4, 3], vec![5], vec![6, 5]]);
    }

    #[test]
    fn a_launch_that_may_be_of_either_of_two_lines_gets_neither() {
        let more = GRAPH
            .replace("return (", "mm_2: \"f16[8, 8]\" = torch.ops.aten.mm.default(x, w)\nreturn (");
        assert!(numbers(&more, 13).is_empty());
    }
}
