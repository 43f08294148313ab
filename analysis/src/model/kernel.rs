//! What a kernel's C++ name and its code object say of its parameters.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use hrr_api::Element;
use hrr_api::code_object::{self, KernelLayout, Stored};
use hrr_format::{Payload, Trace};

use super::names::demangle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// A floating-point number, or an integer too narrow to be a pointer.
    Number,
    Pointer {
        is_const: bool,
        to_numbers: bool,
        element: Option<Element>,
    },
    /// The pointers of one of PyTorch's elementwise kernels: its result, and then its inputs.
    Operands,
    Unknown,
}

/// A loaded code object. It may be large and compressed, so it is read only when that is needed.
pub struct Code {
    image: Payload,
    kernels: OnceCell<HashMap<String, KernelLayout>>,
}

impl Code {
    pub fn new(image: Payload) -> Self {
        Self { image, kernels: OnceCell::new() }
    }
}

/// The chip that a trace was recorded on, without its features.
pub fn chip_of(trace: &Trace) -> &str {
    trace.header.device.as_ref().and_then(|it| it.architecture.split(':').next()).unwrap_or("")
}

#[derive(Default)]
pub struct Kernel {
    code: Option<Rc<Code>>,
    /// The symbol in the code object. Empty if the trace does not give it.
    pub name: Vec<u8>,
    parameters: OnceCell<Vec<Parameter>>,
    title: OnceCell<String>,
}

/// Splits a signature into the function's name and its parameter types.
fn split(signature: &str) -> (&str, Vec<&str>) {
    let (mut depth, mut end, mut types) = (0, signature.len().saturating_sub(1), Vec::new());
    for (at, byte) in signature.bytes().enumerate().rev().filter(|_| signature.ends_with(')')) {
        depth += i32::from(b")>}]".contains(&byte)) - i32::from(b"(<{[".contains(&byte));
        if depth == 0 || depth == 1 && byte == b',' {
            types.insert(0, signature[at + 1..end].trim());
            end = at;
        }
        if depth == 0 {
            return (&signature[..at], types);
        }
    }
    (signature, Vec::new())
}

/// The elements of a C++ type. `None` for `char`, which stands for bytes of any type.
fn element_of(name: &str) -> Option<Element> {
    use Element::*;
    let name = name.trim_end_matches(" volatile").trim_end_matches(" const");
    let vector = name.strip_prefix("HIP_vector_type<").and_then(|it| it.split(',').next());
    Some(match vector.unwrap_or(name) {
        "float" | "float2" | "float3" | "float4" => F32,
        "double" | "double2" | "double3" | "double4" => F64,
        "__half" | "__half2" | "_Float16" | "half" | "c10::Half" => F16,
        "__nv_bfloat16" | "__nv_bfloat162" | "__hip_bfloat16" | "__hip_bfloat162"
        | "hip_bfloat16" | "c10::BFloat16" => Bf16,
        "bool" => Bool,
        "short" => I16,
        "unsigned short" => U16,
        "int" => I32,
        "unsigned int" => U32,
        "long" | "long long" => I64,
        "unsigned long" | "unsigned long long" => U64,
        _ => return None,
    })
}

fn parameters(signature: &str) -> Vec<Parameter> {
    const NUMBERS: [&str; 9] =
        ["float", "double", "int", "long", "short", "unsigned", "__half", "const", "volatile"];
    const OPERANDS: [&str; 2] = ["std::array<char*,", "at::detail::Array<char*,"];
    let is_elementwise = ["vectorized", "unrolled"]
        .iter()
        .any(|it| signature.starts_with(&format!("void at::native::{it}_elementwise_kernel<")));
    let classify = |name: &str| match name.strip_suffix('*') {
        Some(target) => Parameter::Pointer {
            is_const: target.trim_end_matches(" volatile").ends_with(" const"),
            to_numbers: target.split(' ').all(|word| NUMBERS.contains(&word)),
            element: element_of(target),
        },
        None if is_elementwise && OPERANDS.iter().any(|it| name.starts_with(it)) => {
            Parameter::Operands
        }
        None if ["double", "float", "int", "unsigned int"].contains(&name) => Parameter::Number,
        None => Parameter::Unknown,
    };
    split(signature).1.into_iter().map(classify).collect()
}

impl Kernel {
    pub fn named(name: &[u8]) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn in_code(self, code: Option<Rc<Code>>) -> Self {
        Self { code, ..self }
    }

    /// `None` unless the trace has the kernel's code, and that is AMD's.
    pub fn layout(&self, trace: &Trace) -> Option<&KernelLayout> {
        let Code { image, kernels } = self.code.as_deref()?;
        let read = || code_object::kernels(&Stored::new(trace, image), chip_of(trace));
        kernels.get_or_init(read).get(str::from_utf8(&self.name).ok()?)
    }

    /// The type of a parameter. It is unknown unless the signature has `count` parameters, the
    /// number of arguments that the launch passed.
    pub fn parameter(&self, index: usize, count: usize) -> Parameter {
        let all = self.parameters.get_or_init(|| parameters(&demangle(&self.name)));
        if all.len() == count { all[index] } else { Parameter::Unknown }
    }

    /// The demangled name, without its parameters or the `void` that a template's name starts with.
    pub fn title(&self) -> &str {
        self.title.get_or_init(|| split(&demangle(&self.name)).0.trim_start_matches("void ").into())
    }

    /// Whether the user may mean this kernel by `name`: its symbol, its signature, or its name with
    /// or without namespaces and template arguments.
    pub fn answers_to(&self, name: &str) -> bool {
        let title = self.title();
        let bare = title.split('<').next().unwrap_or_default();
        self.name == name.as_bytes()
            || [&demangle(&self.name), title, bare, bare.rsplit("::").next().unwrap_or_default()]
                .contains(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::Parameter::*;
    use super::*;

    #[test]
    fn brackets_inside_a_type_do_not_split_it() {
        let signature = "void a::(anonymous namespace)::k<int, (b)2>(float const*, P<int*, 3>, int const**, double)";
        assert_eq!(
            parameters(signature),
            [
                Pointer { is_const: true, to_numbers: true, element: Some(Element::F32) },
                Unknown,
                Pointer { is_const: false, to_numbers: false, element: None },
                Number
            ]
        );
        assert_eq!(parameters("plain_name"), []);
        assert_eq!(parameters("é)"), []);
        let kernel = Kernel::named(b"_ZN2ns5scaleIfEEvPKT_");
        assert!(
            ["scale", "ns::scale", "ns::scale<float>"].iter().all(|name| kernel.answers_to(name))
        );
        assert!(!kernel.answers_to("scal"));
    }
}
