//! A JSON object whose fields are extracted one by one. The remaining fields keep their text, and become metadata.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;
use throng_model::{Error, Result};

/// A field that is null or an empty list is treated as absent. Both formats write many of these.
#[derive(Default)]
pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, Cow<'a, RawValue>)>);

impl<'a> Object<'a> {
    /// Parses field `name` without removing it.
    pub(crate) fn get<'s, T: Deserialize<'s>>(&'s self, name: &str) -> Result<Option<T>> {
        let Some((_, raw)) = self.0.iter().find(|(key, _)| key == name) else { return Ok(None) };
        let parsed = serde_json::from_str(raw.get());
        parsed.map(Some).map_err(|error| Error::invalid(format!("`{name}`: {}", format_without_position(&error))))
    }

    /// Parses and removes field `name`. A field that fails to parse is kept.
    pub(crate) fn take<T: for<'de> Deserialize<'de>>(&mut self, name: &str) -> Result<Option<T>> {
        self.get(name).inspect(|_| self.remove(name))
    }

    pub(crate) fn require<T: for<'de> Deserialize<'de>>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.ok_or_else(|| Error::invalid(format!("`{name}` is missing")))
    }

    /// Whether field `name` is the string `text`.
    pub(crate) fn field_equals(&self, name: &str, text: &str) -> bool {
        self.get::<&str>(name).is_ok_and(|value| value == Some(text))
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.retain(|(key, _)| key != name);
    }

    pub(crate) fn remove_largest(&mut self) -> Option<Cow<'a, str>> {
        let largest = (0..self.0.len()).max_by_key(|&index| self.0[index].1.get().len())?;
        Some(self.0.remove(largest).0)
    }

    pub(crate) fn set(&mut self, name: &'static str, value: &impl Serialize) {
        self.set_raw(name, to_raw_json(value));
    }

    pub(crate) fn set_raw(&mut self, name: &'static str, value: Box<RawValue>) {
        self.remove(name);
        self.0.push((name.into(), Cow::Owned(value)));
    }

    pub(crate) fn into_owned(self) -> Object<'static> {
        Object(self.0.into_iter().map(|(key, raw)| (key.into_owned().into(), Cow::Owned(raw.into_owned()))).collect())
    }
}

pub(crate) fn to_raw_json(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("serializing to JSON cannot fail")
}

/// The message of `error` without its line and column, which are relative to the value and not to the file.
pub(crate) fn format_without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(message, _)| message).into()
}

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        struct ObjectVisitor;

        impl<'de> Visitor<'de> for ObjectVisitor {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
                let mut fields = Vec::with_capacity(16);
                while let Some((Key(key), value)) = map.next_entry::<Key, &RawValue>()? {
                    if !matches!(value.get(), "null" | "[]") {
                        fields.push((key, Cow::Borrowed(value)));
                    }
                }
                Ok(Object(fields))
            }
        }

        deserializer.deserialize_map(ObjectVisitor)
    }
}
