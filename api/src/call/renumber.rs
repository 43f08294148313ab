//! Rewrites a call for a machine with one device.

use hrr_format::Value;

use super::invocation::ON_DEVICE;
use crate::spec::{Field, Kind, Style};
use crate::table::Function;

impl Function {
    /// Makes each device among a call's arguments the first one. A negative number means the host.
    pub fn use_first_device(&self, args: &mut [Value]) {
        in_fields(self.spec.params, args);
    }
}

fn in_fields(fields: &[Field], values: &mut [Value]) {
    let is_place = matches!(fields, [Field { name: "kind", .. }, Field { name: "id", .. }])
        && Value::nth(values, 0).number() == ON_DEVICE;
    for (field, value) in fields.iter().zip(values) {
        let is_device = matches!(field.name, "device" | "src_device" | "dst_device")
            || is_place && field.name == "id";
        match (field.kind, &mut *value) {
            (Kind::Number(_, Style::Signed), Value::Number(number)) if is_device => {
                *number = number.cast_signed().min(0).cast_unsigned()
            }
            (kind, _) => inside(kind, value),
        }
    }
}

fn inside(kind: Kind, value: &mut Value) {
    match (kind, value) {
        (Kind::In(kind) | Kind::InOut(kind), value) => inside(*kind, value),
        (Kind::Struct(fields), Value::List(values)) => in_fields(fields, values),
        (Kind::Array(kind), Value::List(values)) => {
            values.iter_mut().for_each(|it| inside(*kind, it))
        }
        (Kind::Union(..), Value::List(values)) => {
            if let [tag, value] = &mut values[..] {
                kind.variant(tag.number()).into_iter().for_each(|it| inside(it.kind, value));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use hrr_format::Value::{List, Number};

    use super::*;

    #[test]
    fn devices_are_renumbered_and_the_host_is_not() {
        let moved = |name, mut args: Vec<Value>| {
            Function::named(name).unwrap().use_first_device(&mut args);
            args
        };
        assert_eq!(
            moved("cuDevicePrimaryCtxRetain", vec![Number(1), Number(5)]),
            [Number(1), Number(0)]
        );
        assert_eq!(moved("hipSetDevice", vec![Number(u64::MAX)]), [Number(u64::MAX)]);
        let access = |kind, id| List(vec![List(vec![Number(kind), Number(id)]), Number(3)]);
        let call =
            |id| vec![Number(8), Number(8), List(vec![access(1, id), access(3, 5)]), Number(2)];
        assert_eq!(moved("cuMemSetAccess", call(5)), call(0));
    }
}
