//! The kernels that a trace launches, with what their code objects say of them.

use std::collections::HashMap;
use std::rc::Rc;

use hrr_api::Observed;
use hrr_api::code_object::{self, Resources, Stored};
use hrr_format::{Error, Payload, Trace};
use serde::Serialize;

use crate::describe::short_name;
use crate::model::{Kernel, Model, chip_of};

#[derive(Serialize)]
pub struct UsedKernel {
    /// The whole demangled name.
    pub kernel: String,
    pub symbol: String,
    /// How often it runs, also as a node of a graph.
    pub launches: u64,
    /// The first of the calls that launch it, or add it to a graph.
    pub first_call: u64,
    /// The chips that its code object has code for.
    pub targets: Vec<String>,
    /// `None` unless the trace has its code, and that is AMD's.
    pub resources: Option<Resources>,
    #[serde(skip)]
    pub short_name: String,
    #[serde(skip)]
    image: Option<Payload>,
}

impl UsedKernel {
    /// For AMD, the ELF file for the recorded chip that has the kernel. Otherwise the code as the
    /// program gave it. `None` if the trace lacks it.
    pub fn code_object(&self, trace: &Trace) -> Result<Option<Vec<u8>>, Error> {
        let Some(image) = self.image.as_ref().filter(|_| !trace.header.no_data) else {
            return Ok(None);
        };
        let (mut found, chip) = (None, chip_of(trace));
        code_object::for_each_elf(&Stored::new(trace, image), chip, |elf| {
            if found.is_none() && code_object::kernels(&elf, chip).contains_key(&self.symbol) {
                found = Some(elf);
            }
        });
        found.map_or_else(|| trace.read(image), Ok).map(Some)
    }
}

/// In the order of their first launches. With `only`, just those that this call launches or adds to
/// a graph.
pub fn used_kernels(trace: &Trace, only: Option<u64>) -> Result<Vec<UsedKernel>, Error> {
    let (mut model, mut indices) = (Model::new(trace, Observed::new())?, HashMap::new());
    let mut all: Vec<(Rc<Kernel>, u64, u64, bool)> = Vec::new();
    for call in trace.calls() {
        model.follow_without_data(call?, &mut |_, execution| {
            if let Some(kernel) = execution.work.launch.as_ref().map(|it| &it.kernel) {
                let key = (kernel.name.clone(), kernel.code.as_ref().map(Rc::as_ptr));
                let index = *indices.entry(key).or_insert(all.len());
                all.extend(
                    (index == all.len()).then(|| (kernel.clone(), execution.work.call, 0, false)),
                );
                all[index].2 += 1;
                all[index].3 |=
                    only.is_none_or(|it| [execution.call, execution.work.call].contains(&it));
            }
        })?;
    }
    let mut targets = HashMap::new();
    let wanted = all.into_iter().filter(|(.., is_wanted)| *is_wanted);
    let described = wanted.map(|(kernel, first_call, launches, _)| UsedKernel {
        kernel: kernel.signature().into(),
        symbol: String::from_utf8_lossy(&kernel.name).into(),
        launches,
        first_call,
        targets: kernel.code.as_ref().map_or(Vec::new(), |code| {
            let read = || code_object::architectures(&Stored::new(trace, &code.image));
            targets.entry(Rc::as_ptr(code)).or_insert_with(read).clone()
        }),
        resources: kernel.layout(trace).map(|it| it.resources),
        short_name: short_name(&kernel),
        image: kernel.code.as_ref().map(|it| it.image.clone()),
    });
    Ok(described.collect())
}
