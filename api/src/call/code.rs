//! The code objects that a call loads, registers or unloads.

use hrr_format::{Payload, Value};

use crate::call::Invocation;
use crate::spec::{Kind, Object};

impl<'a> Invocation<'a> {
    /// The module that a successful call loaded, and the code object that it loaded it from.
    pub fn loaded(&self) -> Option<(u64, &'a Payload)> {
        let module = Value::nth(self.outputs, 0).number();
        Some((module, self.image().filter(|_| module != 0)?))
    }

    /// The kernel or variable that the call registers, with the host address that stands for it.
    pub fn registered(&self) -> Option<(Object, u64)> {
        self.function.spec.params.iter().zip(self.args).find_map(|(param, value)| {
            match param.kind {
                Kind::Token(object @ (Object::Kernel | Object::Symbol)) => {
                    Some((object, value.number()))
                }
                _ => None,
            }
        })
    }

    /// The module that the call names without needing its code: to register a kernel or variable of
    /// it, or to unload it.
    pub fn module_not_used(&self) -> Option<u64> {
        let unloads = matches!(self.destroyed(), Some((Object::Module, _)));
        (unloads || self.registered().is_some()).then(|| self.number(0))
    }
}
