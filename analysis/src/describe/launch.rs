//! A kernel's launch in words: its name, and its arguments with their names and types.

use hrr_api::layout::word;
use hrr_api::{Element, Invocation};
use hrr_format::Trace;
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::formatter::plain;
use super::shortened;
use crate::model::{Declared, Kernel, Shape};

/// In text, a longer name is shortened.
const LONGEST_NAME: usize = 100;
/// In text, more is cut from one argument's value.
const LONGEST_VALUE: usize = 200;
/// In a report, longer arguments get a row of their own.
const LONGEST_INLINE: usize = 120;

#[derive(Clone, Debug, Serialize)]
pub struct Argument {
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// A number, an address as a buffer and an offset, or an object or a list of those.
    pub value: Json,
    /// All of them, in hexadecimal.
    pub bytes: String,
}

/// The kernel that a call launches or adds to a graph, and what it is given.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Launched {
    /// The whole demangled name.
    pub kernel: String,
    pub symbol: String,
    /// The function of a vendor's library that the program called.
    pub library_function: Option<String>,
    pub arguments: Vec<Argument>,
    #[serde(skip)]
    pub short_name: String,
    /// The call as a line of a report.
    #[serde(skip)]
    pub headline: String,
}

/// A long name loses its parameters, then its template arguments, and then its end.
pub fn short_name(kernel: &Kernel) -> String {
    let (whole, title) = (kernel.signature(), kernel.title());
    if whole.len() <= LONGEST_NAME {
        return whole.into();
    } else if title.len() + 3 <= LONGEST_NAME {
        return format!("{title}(…)");
    }
    let (mut short, mut depth) = (String::new(), 0usize);
    for letter in title.chars() {
        depth = depth.saturating_sub((letter == '>').into());
        short.extend((depth == 0).then_some(letter));
        short.extend((depth == 0 && letter == '<').then_some('…'));
        depth += usize::from(letter == '<');
    }
    shortened(&short, LONGEST_NAME * 2 / 3)
}

/// Reads bytes as their type says. `buffer` names the place that a word points to, if any.
fn decode(bytes: &[u8], shape: &Shape, buffer: &impl Fn(u64) -> Option<String>) -> Json {
    let address = || json!(buffer(word(bytes)).unwrap_or_else(|| format!("{:#x}", word(bytes))));
    let each = |size, shape| bytes.chunks(size).map(|it| decode(it, shape, buffer)).collect();
    match shape {
        Shape::Pointer if bytes == [0; 8] => Json::Null,
        Shape::Number(Element::Bool) if bytes.len() == 1 => json!(bytes[0] != 0),
        // Assembly declares its pointers as numbers.
        Shape::Number(Element::U64) if bytes.len() == 8 && buffer(word(bytes)).is_some() => {
            address()
        }
        Shape::Number(element) if bytes.len() == element.width() => {
            // JSON has no number for a NaN or an infinity.
            let text = element.text(bytes);
            text.parse().map_or(Json::String(text), Json::Number)
        }
        // A vector type, such as `float4`.
        Shape::Number(element) if bytes.len() > element.width() => each(element.width(), shape),
        Shape::Array(size @ 1.., shape) => each(*size, shape),
        Shape::Struct(members) if !members.is_empty() => {
            let mut fields = Map::new();
            for (offset, Declared { name, size, shape, .. }) in members {
                let own = bytes.get(*offset..).and_then(|it| it.get(..*size)).unwrap_or_default();
                match (name, decode(own, shape, buffer)) {
                    _ if own.is_empty() => {}
                    (Some(name), value) => _ = fields.insert(name.clone(), value),
                    // A base class, or a union with no name.
                    (None, Json::Object(more)) => fields.extend(more),
                    (None, _) => {}
                }
            }
            fields.into()
        }
        _ if bytes.len() <= 8 => address(),
        _ => each(8, &Shape::Unknown),
    }
}

impl Launched {
    pub(super) fn new(
        trace: &Trace,
        kernel: &Kernel,
        call: Invocation,
        buffer: impl Fn(u64) -> Option<String>,
    ) -> Self {
        let mut all: Vec<_> = call.kernel_args().into_iter().map(|it| it.bytes()).collect();
        if let ([packed], Some(layout)) =
            (&all[..], kernel.layout(trace).filter(|_| call.has_packed_args()))
        {
            let parts =
                layout.arguments.iter().map(|it| packed.get(it.place.clone()).unwrap_or_default());
            // The metadata may be wrong, and then the bytes are shown as they are.
            let is_in_order = layout.arguments.is_sorted_by(|a, b| a.place.end <= b.place.start);
            all = if is_in_order && !layout.arguments.is_empty() { parts.collect() } else { all };
        }
        let declared = kernel.declared(trace, all.len()).into_iter();
        let passed = all.into_iter().zip(declared).filter(|(bytes, _)| !bytes.is_empty());
        let arguments = passed.map(|(bytes, Declared { name, type_name, shape, .. })| Argument {
            name,
            type_name,
            value: decode(bytes, &shape, &buffer),
            bytes: hex::encode(bytes),
        });
        Self {
            kernel: kernel.signature().into(),
            symbol: String::from_utf8_lossy(&kernel.name).into(),
            library_function: None,
            arguments: arguments.collect(),
            short_name: short_name(kernel),
            headline: String::new(),
        }
    }

    /// The arguments in their order, each after its name if that is known.
    pub fn arguments_text(&self) -> String {
        let one = |it: &Argument| {
            let name = it.name.as_ref().map_or(String::new(), |name| format!("{name}: "));
            name + &it.short_value_text()
        };
        self.arguments.iter().map(one).collect::<Vec<_>>().join(", ")
    }

    /// The arguments, if they are too long for the headline.
    pub fn long_arguments(&self) -> Option<String> {
        Some(self.arguments_text()).filter(|it| it.len() > LONGEST_INLINE)
    }

    pub fn is_shortened(&self) -> bool {
        self.short_name != self.kernel
    }
}

impl Argument {
    pub fn value_text(&self) -> String {
        plain(&self.value)
    }

    pub fn short_value_text(&self) -> String {
        shortened(&self.value_text(), LONGEST_VALUE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_what_tells_most() {
        let short = |name: String| short_name(&Kernel::named(name.as_bytes()));
        let many = "long, ".repeat(20);
        assert_eq!(short("void a::scale<int>(int*)".into()), "void a::scale<int>(int*)");
        assert_eq!(short(format!("void a::scale<int>({many}int)")), "a::scale<int>(…)");
        assert_eq!(short(format!("void a<b<{many}c>>::scale<int>(int)")), "a<…>::scale<…>");
        assert_eq!(short("Cijk_".repeat(40)), format!("{}C…", "Cijk_".repeat(13)));
    }
}
