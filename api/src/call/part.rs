//! A recorded value together with its kind.

use hrr_format::Value;

use crate::spec::{Field, Kind, Object};

#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub name: &'static str,
    pub kind: Kind,
    pub value: &'a Value,
}

const NOTHING: Part = Part { name: "", kind: Kind::Reserved(0), value: &Value::None };

impl<'a> Part<'a> {
    pub fn of(kind: Kind, value: &'a Value) -> Self {
        Self { name: "", kind, value }
    }

    fn named(Field { name, kind, .. }: Field, value: &'a Value) -> Self {
        Self { name, kind, value }
    }

    /// Visits this value, then its fields and items, and the values that the call reads through it.
    pub fn walk(self, visit: &mut impl FnMut(Self)) {
        visit(self);
        let items = self.value.list();
        match self.kind {
            Kind::In(&kind) | Kind::InOut(&kind) => Self::of(kind, self.value).walk(visit),
            Kind::Array(&kind) | Kind::Produced(&kind) | Kind::Repeated(&kind, _) => {
                items.iter().for_each(|item| Self::of(kind, item).walk(visit));
            }
            Kind::Struct(fields) => {
                fields
                    .iter()
                    .zip(items)
                    .for_each(|(field, item)| Self::named(*field, item).walk(visit));
            }
            Kind::Union(..) => self.variant().into_iter().for_each(|variant| variant.walk(visit)),
            _ => {}
        }
    }

    /// The variant that a union holds.
    pub fn variant(self) -> Option<Self> {
        let [tag, value] = self.value.list() else { return None };
        self.kind.variant(tag.number()).map(|field| Self::named(field, value))
    }

    /// A field of this struct.
    pub fn get(self, name: &str) -> Option<Self> {
        let Kind::Struct(fields) = self.kind else { return None };
        let mut fields = fields.iter().zip(self.value.list());
        fields
            .find(|(field, _)| field.name == name)
            .map(|(field, value)| Self::named(*field, value))
    }

    /// A field of this struct, or an empty part if it has none of that name.
    pub fn field(self, name: &str) -> Self {
        self.get(name).unwrap_or(NOTHING)
    }

    pub fn number(self, name: &str) -> u64 {
        self.field(name).value.number()
    }

    /// The first field of this name at any depth, or an empty part if there is none.
    pub fn find(self, name: &str) -> Self {
        let mut found = None;
        self.walk(&mut |part| found = found.or((part.name == name).then_some(part)));
        found.unwrap_or(NOTHING)
    }

    pub fn handle(self) -> Option<(Object, u64)> {
        match self.kind {
            Kind::Handle(object) => Some((object, self.value.number())),
            Kind::IndirectDescriptor => Some((Object::Descriptor, self.value.number())),
            Kind::MeasuredArray => Some((Object::Array, Value::nth(self.value.list(), 0).number())),
            _ => None,
        }
    }
}
