//! Where in the program a call was made.

use hrr_format::{Line, Location, Trace};

/// Parts of the paths of code that the user did not write.
const LIBRARY_PATHS: [&str; 6] =
    ["-packages/", "/lib/python", "/include/", "/opt/rocm", "/tmpxft", "<frozen"];

/// Whether `torch.compile` wrote this file. It names each by a hash, of 52 letters and digits.
pub fn is_generated(file: &str) -> bool {
    let name = file.rsplit('/').next().and_then(|name| name.strip_suffix(".py"));
    name.is_some_and(|it| {
        it.len() == 52 && it.starts_with('c') && it.bytes().all(|it| it.is_ascii_alphanumeric())
    })
}

fn is_library(line: &Line) -> bool {
    // `torch.compile` calls each kernel through a function that it compiles from a string.
    let is_launcher = line.file == "<string>" && line.function == "launcher";
    LIBRARY_PATHS.iter().any(|part| line.file.contains(part))
        || is_generated(&line.file)
        || is_launcher
}

fn text(location: &Location, line: Option<&Line>) -> String {
    let module = location.module.rsplit('/').next().unwrap_or_default();
    let place = match line.filter(|line| !line.file.is_empty()) {
        Some(line) if line.file == Line::BACKWARD => line.file.clone(),
        Some(line) => format!("{}:{}", line.file, line.line),
        None => format!("{module}+{:#x}", location.offset),
    };
    match line.filter(|line| !line.function.is_empty()) {
        Some(line) => format!("{place} in {}", super::shortened(&line.function, 100)),
        None => place,
    }
}

fn frames(trace: &Trace, stack: u32) -> impl Iterator<Item = (&Location, Option<&Line>)> + Clone {
    trace.stacks().get(stack).flat_map(|location| {
        (0..location.lines.len().max(1)).map(move |nth| (location, location.lines.get(nth)))
    })
}

/// The Python frames and then the native ones, each innermost first.
pub fn stack(trace: &Trace, stack: u32) -> Vec<String> {
    frames(trace, stack).map(|(location, line)| text(location, line)).collect()
}

/// The innermost frame of the user's own code, or the nearest thing to one.
pub fn site(trace: &Trace, stack: u32) -> Option<String> {
    // A compiler makes a stub of each kernel, whose line is the kernel's and not the launch's.
    let is_stub =
        |line: &Line| line.function.contains("__device_stub__") || line.file.ends_with(".stub.c");
    let all: Vec<_> = frames(trace, stack).collect();
    let last_stub = all.iter().rposition(|(_, line)| line.is_some_and(is_stub));
    // nvcc calls its stub from a function of the kernel's own name.
    let is_wrapped = |last: usize| all[last].1.is_some_and(|line| line.file.ends_with(".stub.c"));
    let stubs = last_stub.map_or(0, |last| last + 1 + usize::from(is_wrapped(last)));
    let rank = |(at, (location, line)): &(usize, &(&Location, Option<&Line>))| match line {
        _ if *at < stubs && !location.module.is_empty() => 5,
        Some(line) if line.file.is_empty() => 2 + u8::from(location.module.contains(".so")),
        Some(line) if line.file == Line::BACKWARD => 4,
        Some(line) => u8::from(is_library(line)),
        None => 4,
    };
    // A Python stack is answered with a Python frame: the interpreter's own source is no better
    // than a library's Python.
    let is_python = all.first().is_some_and(|(location, _)| location.module.is_empty());
    let wanted = all.iter().enumerate().filter(|(_, (it, _))| !is_python || it.module.is_empty());
    let wanted = wanted.filter(|(_, (it, _))| {
        !["/libc.so", "/libcudart", "/libstdc++"].iter().any(|name| it.module.contains(name))
    });
    let (at, &(location, line)) = wanted.min_by_key(rank)?;
    let mut site = text(location, line);
    if is_python {
        // The frame of a compiled kernel has each line that went into the kernel.
        let others = location.lines.iter().filter(|it| Some(*it) != line && !is_library(it));
        let same_file = others.filter(|it| line.is_some_and(|line| line.file == it.file));
        let fused: Vec<_> = same_file.map(|it| it.line.to_string()).collect();
        match fused.len() {
            0 => {}
            1 => site += &format!(", fused with line {}", fused[0]),
            _ => site += &format!(", fused with lines {}", fused.join(", ")),
        }
    }
    let is_marker =
        |(_, line): &(_, Option<&Line>)| line.is_some_and(|it| it.file == Line::BACKWARD);
    let is_compiled = location.lines.iter().any(|it| is_generated(&it.file));
    if all[..if is_compiled { all.len() } else { at }].iter().any(is_marker) {
        site += ", in its backward pass";
    }
    Some(site)
}
