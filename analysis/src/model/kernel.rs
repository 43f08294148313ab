//! What a kernel's C++ name and its code object say of it and of its parameters.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use hrr_api::code_object::{self, KernelLayout, Stored};
use hrr_api::{Effect, Element, Invocation};
use hrr_format::{Payload, Trace};

use super::debug_info::{Declared, Shape, read_parameters};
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
    pub image: Payload,
    kernels: OnceCell<HashMap<String, KernelLayout>>,
    parameters: OnceCell<HashMap<String, Vec<Declared>>>,
}

impl Code {
    fn kernels(&self, trace: &Trace) -> &HashMap<String, KernelLayout> {
        self.kernels
            .get_or_init(|| code_object::kernels(&Stored::new(trace, &self.image), chip_of(trace)))
    }

    fn parameters(&self, trace: &Trace) -> &HashMap<String, Vec<Declared>> {
        self.parameters.get_or_init(|| {
            let (kernels, mut all) = (self.kernels(trace), HashMap::new());
            code_object::for_each_elf(&Stored::new(trace, &self.image), chip_of(trace), |elf| {
                read_parameters(&elf, |name| kernels.contains_key(name), &mut all);
            });
            all
        })
    }
}

/// The kernels of a run, by their handles. It must be given every successful call, in order.
#[derive(Default)]
pub struct Kernels {
    kernels: HashMap<u64, Rc<Kernel>>,
    /// The code of each module.
    modules: HashMap<u64, Rc<Code>>,
}

impl Kernels {
    pub fn follow(&mut self, call: Invocation) {
        if let Some((module, image)) = call.loaded() {
            let (kernels, parameters) = Default::default();
            self.modules.insert(module, Code { image: image.clone(), kernels, parameters }.into());
        }
        let (handle, kernel) = match *call.function.spec.effects {
            [.., Effect::Names { kernel, module, name }] => {
                let code = self.modules.get(&call.number(module)).cloned();
                (kernel, Kernel { code, ..Kernel::named(call.value(name).bytes()) }.into())
            }
            [Effect::SameKernel(new, known)] => (new, self.get(call.number(known))),
            [Effect::SameCode(executable, code)] => {
                let code = self.modules.get(&call.number(code)).cloned();
                return self.modules.extend(code.map(|it| (call.number(executable), it)));
            }
            _ => return,
        };
        self.kernels.insert(call.number(handle), kernel);
    }

    /// A kernel with no name, if the trace does not tell of this one.
    pub fn get(&self, handle: u64) -> Rc<Kernel> {
        self.kernels.get(&handle).cloned().unwrap_or_default()
    }
}

/// The chip that a trace was recorded on, without its features.
pub fn chip_of(trace: &Trace) -> &str {
    trace.header.device.as_ref().and_then(|it| it.architecture.split(':').next()).unwrap_or("")
}

#[derive(Default)]
pub struct Kernel {
    pub code: Option<Rc<Code>>,
    /// The symbol in the code object. Empty if the trace does not give it.
    pub name: Vec<u8>,
    parameters: OnceCell<Vec<Parameter>>,
    signature: OnceCell<String>,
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

    /// `None` unless the trace has the kernel's code, and that is AMD's.
    pub fn layout(&self, trace: &Trace) -> Option<&KernelLayout> {
        self.code.as_ref()?.kernels(trace).get(str::from_utf8(&self.name).ok()?)
    }

    /// The demangled name.
    pub fn signature(&self) -> &str {
        self.signature.get_or_init(|| demangle(&self.name))
    }

    /// All that the debug information, the metadata and the symbol say of each of `count` arguments.
    /// A source that has another number of them is not used.
    pub fn declared(&self, trace: &Trace, count: usize) -> Vec<Declared> {
        let symbol = str::from_utf8(&self.name).unwrap_or_default();
        let debug = self.code.as_ref().and_then(|it| it.parameters(trace).get(symbol));
        let debug = debug.filter(|it| it.len() == count);
        let metadata = self.layout(trace).map(|it| &it.arguments).filter(|it| it.len() == count);
        let types = Some(split(self.signature()).1).filter(|it| it.len() == count);
        let one = |nth: usize| {
            let (debug, metadata) =
                (debug.map(|it| it[nth].clone()).unwrap_or_default(), metadata.map(|it| &it[nth]));
            let type_name = types.as_ref().map(|it| it[nth].into()).or(debug.type_name);
            let type_name = type_name.or_else(|| metadata?.type_name.clone());
            let shape = match (debug.shape, type_name.as_deref().unwrap_or_default()) {
                (Shape::Unknown, name)
                    if name.ends_with('*') || metadata.is_some_and(|it| it.is_pointer) =>
                {
                    Shape::Pointer
                }
                (Shape::Unknown, name) => {
                    element_of(name).or(Element::named(name)).map_or(Shape::Unknown, Shape::Number)
                }
                (known, _) => known,
            };
            Declared {
                name: debug.name.or_else(|| metadata?.name.clone()),
                type_name,
                shape,
                ..debug
            }
        };
        (0..count).map(one).collect()
    }

    /// The type of a parameter. It is unknown unless the signature has `count` parameters, the
    /// number of arguments that the launch passed.
    pub fn parameter(&self, index: usize, count: usize) -> Parameter {
        let all = self.parameters.get_or_init(|| parameters(self.signature()));
        if all.len() == count { all[index] } else { Parameter::Unknown }
    }

    /// The demangled name, without its parameters or the `void` that a template's name starts with.
    pub fn title(&self) -> &str {
        self.title.get_or_init(|| split(self.signature()).0.trim_start_matches("void ").into())
    }

    /// Whether the user may mean this kernel by `name`: its symbol, its signature, or its name with
    /// or without namespaces and template arguments.
    pub fn answers_to(&self, name: &str) -> bool {
        let title = self.title();
        let bare = title.split('<').next().unwrap_or_default();
        self.name == name.as_bytes()
            || [self.signature(), title, bare, bare.rsplit("::").next().unwrap_or_default()]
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
