//! The kernels of a trace: as a table, or each of them whole.

use hrr_analysis::{Launched, UsedKernel};
use hrr_engine::tasks::kernels::Kernels;
use serde_json::{Value, json};

use super::words::{count, row};
use crate::terminal::Line;

pub fn json(Kernels { set, kernels, launched }: &Kernels) -> Value {
    json!({"kernels": kernels, "launched": launched, "missing": set.first().trace.missing()})
}

pub fn lines(found: &Kernels, is_whole: bool) -> Vec<Line> {
    if found.kernels.is_empty() {
        return vec![String::from("the trace launches no kernel").into()];
    } else if !is_whole {
        return table(&found.kernels);
    }
    let kernels = found.kernels.iter().flat_map(whole);
    kernels.chain(found.launched.iter().flat_map(arguments)).collect()
}

fn table(kernels: &[UsedKernel]) -> Vec<Line> {
    const HEADINGS: [&str; 8] =
        ["call", "launches", "vgprs", "agprs", "sgprs", "shared", "stack", "wave"];
    let targets =
        |it: &UsedKernel| if it.targets.is_empty() { "-".into() } else { it.targets.join(",") };
    let width =
        kernels.iter().map(|it| targets(it).len()).fold("targets".len(), usize::max).min(60);
    let line = |numbers: &[String], targets: &str, name: &str| {
        let numbers: String = numbers.iter().map(|it| format!("{it:>8} ")).collect();
        Line::from(format!("{numbers} {targets:<width$}  {name}"))
    };
    let mut lines = vec![line(&HEADINGS.map(String::from), "targets", "kernel")];
    for kernel in kernels {
        let known = kernel
            .resources
            .map(|it| [it.vgprs, it.agprs, it.sgprs, it.shared_memory, it.stack, it.wave_size]);
        let known = known.map_or(["-"; 6].map(String::from), |all| all.map(|it| it.to_string()));
        let own = [kernel.first_call, kernel.launches].map(|it| it.to_string());
        lines.push(line(&[&own[..], &known].concat(), &targets(kernel), &kernel.short_name));
    }
    if kernels.iter().any(|it| it.short_name != it.kernel) {
        lines.push(String::from("--call shows a name whole").into());
    }
    lines
}

fn whole(kernel: &UsedKernel) -> Vec<Line> {
    let mut lines = vec![kernel.kernel.clone().into()];
    lines.extend((kernel.symbol != kernel.kernel).then(|| row("symbol", &kernel.symbol)));
    lines.push(row("launches", format!("{}, from call {} on", kernel.launches, kernel.first_call)));
    lines.extend((!kernel.targets.is_empty()).then(|| row("targets", kernel.targets.join(", "))));
    if let Some(it) = kernel.resources {
        let spilled = if it.spilled_vgprs > 0 {
            format!(", and {} spilled", count(it.spilled_vgprs, "VGPR"))
        } else {
            String::new()
        };
        let registers = format!(
            "{} VGPRs, {} AGPRs, {} SGPRs{spilled}, in waves of {}",
            it.vgprs, it.agprs, it.sgprs, it.wave_size
        );
        lines.push(row("registers", registers));
        lines.push(row(
            "memory",
            format!(
                "{} B of shared memory for each work-group, {} B of stack for each work-item",
                it.shared_memory, it.stack
            ),
        ));
    }
    lines
}

fn arguments(launched: &Launched) -> Vec<Line> {
    let from = launched.library_function.iter().map(|it| row("from", it));
    let each = (1..).zip(&launched.arguments).map(|(nth, it)| {
        let known: Vec<_> =
            it.type_name.iter().chain(&it.name).map(String::as_str).chain(["="]).collect();
        row(&format!("arg {nth}"), format!("{} {}", known.join(" "), it.value_text()))
    });
    from.chain(each).collect()
}
