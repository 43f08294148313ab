//! Where in the program a call was made.

use hrr_format::{Line, Location, Trace};

/// Parts of the paths of code that the user did not write.
const LIBRARY_PATHS: [&str; 6] =
    ["-packages/", "/lib/python", "/include/", "/opt/rocm", "/tmpxft", "<frozen"];

fn text(location: &Location, line: Option<&Line>) -> String {
    let module = location.module.rsplit('/').next().unwrap_or_default();
    let place = match line.filter(|line| !line.file.is_empty()) {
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
        Some(line) => u8::from(LIBRARY_PATHS.iter().any(|part| line.file.contains(part))),
        None => 4,
    };
    // A Python stack is answered with a Python frame: the interpreter's own source is no better
    // than a library's Python.
    let is_python = all.first().is_some_and(|(location, _)| location.module.is_empty());
    let wanted = all.iter().enumerate().filter(|(_, (it, _))| !is_python || it.module.is_empty());
    let wanted = wanted.filter(|(_, (it, _))| {
        !["/libc.so", "/libcudart", "/libstdc++"].iter().any(|name| it.module.contains(name))
    });
    wanted.min_by_key(rank).map(|(_, (location, line))| text(location, *line))
}
