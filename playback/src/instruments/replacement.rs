//! `--replace-kernel`: a kernel is looked up in another code object than the recorded one.

use std::collections::HashMap;
use std::path::PathBuf;

use hrr_api::code_object::HIP_WRAPPER;
use hrr_api::{Effect, Object};
use serde::{Deserialize, Serialize};

use crate::player::pass::{Player, Step};
use crate::protocol::journal::Event;
use crate::runtime::calls::invoke;
use crate::sys::address_of;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replacement {
    /// As it is in both code objects.
    pub kernel: String,
    pub file: PathBuf,
}

/// The module of each replacement, by its place in the settings and the way that it was loaded.
pub type Loaded = HashMap<(usize, &'static str), u64>;

impl Player<'_> {
    /// If the call names a kernel that is replaced, makes its module's handle mean the replacement.
    /// Returns that handle, and what it must mean again afterwards.
    pub fn replace_module(&mut self, step: &Step) -> Option<(u64, u64)> {
        let (call, replacements) = (step.invocation, &self.settings.replacements);
        let [.., Effect::Names { module, name, .. }] = *call.function.spec.effects else {
            return None;
        };
        let at = replacements.iter().position(|it| {
            it.kernel.as_bytes() == call.value(name).bytes() && step.call.succeeded()
        })?;
        let way = ["Register", "Library"]
            .into_iter()
            .find(|it| call.function.spec.name.contains(it))
            .unwrap_or("Module");
        let new =
            self.replaced.get(&(at, way)).copied().or_else(|| self.load(&replacements[at], way));
        let Some(new) = new.filter(|new| {
            way == "Register" || self.has_kernel(*new, way, &replacements[at].kernel)
        }) else {
            let Replacement { kernel, file } = &replacements[at];
            self.checker.end(&Event::Refused(format!(
                "the runtime cannot load {kernel} from {}; build it for this GPU, with hipcc --genco or nvcc -fatbin",
                file.display()
            )))
        };
        self.replaced.insert((at, way), new);
        let recorded = call.number(module);
        let original = self.handles.get(Object::Module, recorded)?;
        self.handles.insert(Object::Module, recorded, new);
        Some((recorded, original))
    }

    fn has_kernel(&self, module: u64, way: &str, kernel: &str) -> bool {
        let (name, mut found) = (format!("{kernel}\0"), 0u64);
        let names = if way == "Library" {
            ["hipLibraryGetKernel", "cuLibraryGetKernel"]
        } else {
            ["hipModuleGetFunction", "cuModuleGetFunction"]
        };
        self.runtime.own(names, &[address_of(&mut found), module, name.as_ptr() as u64]) == 0
    }

    fn load(&self, replacement: &Replacement, way: &str) -> Option<u64> {
        let mut bytes = crate::runtime::unpacking::loadable(std::fs::read(&replacement.file).ok()?);
        bytes.push(0);
        let (image, mut module) = (bytes.leak().as_ptr() as u64, 0u64);
        if way == "Register" {
            let wrapper = Box::leak(Box::new([1 << 32 | u64::from(HIP_WRAPPER), image, 0]));
            return Some(invoke(
                self.runtime.symbol("__hipRegisterFatBinary")?,
                &hrr_api::layout::frame_of(&[address_of(wrapper)]),
            ));
        }
        let names = if way == "Library" {
            ["hipLibraryLoadData", "cuLibraryLoadData"]
        } else {
            ["hipModuleLoadData", "cuModuleLoadData"]
        };
        (self.runtime.own(names, &[address_of(&mut module), image]) == 0).then_some(module)
    }
}
