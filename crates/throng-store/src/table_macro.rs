//! The [`table!`](crate::table!) macro.

/// Declares a table: a struct for its rows, with the functions `partition` and `key` that build its keys.
///
/// The declaration is part of the stored format. **Each column is named after its field**, so renaming a field breaks
/// existing keyspaces. The table's name and id, and the order and types of its columns, must not change either.
///
/// ```
/// use throng_store::{U64, RangeQuery, Text, WriteBatch, table};
///
/// table! {
///     /// A sensor's readings, newest first.
///     pub struct Reading in "readings" = 1 {
///         partition { sensor: Text }
///         clustering Descending { taken: U64 }
///         values { celsius: U64 }
///     }
/// }
///
/// let mut write = WriteBatch::default();
/// write.put(&Reading { sensor: "attic", taken: 7, celsius: 21 });
/// let newest_ten = RangeQuery::new(Reading::partition("attic")).limit(10);
/// ```
#[macro_export]
macro_rules! table {
    (
        $(#[$meta:meta])*
        $vis:vis struct $row:ident in $name:literal = $id:literal {
            partition { $($(#[$p_meta:meta])* $p:ident: $p_type:ty),+ $(,)? }
            clustering $order:ident { $($(#[$c_meta:meta])* $c:ident: $c_type:ty),* $(,)? }
            values { $($(#[$v_meta:meta])* $v:ident: $v_type:ty),* $(,)? }
            $(ttl $ttl:expr)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $vis struct $row<'a> {
            $($(#[$p_meta])* $vis $p: <$p_type as $crate::Codec>::Value<'a>,)+
            $($(#[$c_meta])* $vis $c: <$c_type as $crate::Codec>::Value<'a>,)*
            $($(#[$v_meta])* $vis $v: <$v_type as $crate::Codec>::Value<'a>,)*
        }

        #[allow(dead_code)]
        impl<'a> $row<'a> {
            const DESCENDING: bool = matches!($crate::Order::$order, $crate::Order::Descending);

            /// The key of a partition.
            $vis fn partition($($p: <$p_type as $crate::Codec>::Value<'a>),+) -> $crate::Key {
                $crate::Key::new(<Self as $crate::Row>::TABLE)$(.with_column::<$p_type>($p))+
            }

            /// Decodes only the non-key columns. The key columns have their default values.
            #[inline]
            $vis fn from_value(value: &'a [u8]) -> $crate::Result<Self> {
                Self::decode_value(value).map_err(|error| error.with_row_context($name, None))
            }

            #[inline]
            #[allow(unused_mut, unused_variables)]
            fn decode_value(mut value: &'a [u8]) -> $crate::Result<Self> {
                Ok(Self {
                    $($p: Default::default(),)+
                    $($c: Default::default(),)*
                    $($v: <$v_type as $crate::Codec>::take(&mut value)?,)*
                })
            }

            /// The key of a row.
            $vis fn key(
                $($p: <$p_type as $crate::Codec>::Value<'a>,)+
                $($c: <$c_type as $crate::Codec>::Value<'a>,)*
            ) -> $crate::Key {
                Self::partition($($p),+)$(.with_column::<$c_type>($c))*
            }
        }

        impl<'a> $crate::Row<'a> for $row<'a> {
            const TABLE: &'static $crate::Table = &$crate::Table {
                name: $name,
                id: $id,
                partition: &[$($crate::Column { name: stringify!($p), kind: <$p_type as $crate::Codec>::KIND }),+],
                clustering: &[$($crate::Column { name: stringify!($c), kind: <$c_type as $crate::Codec>::KIND }),*],
                order: $crate::Order::$order,
                values: &[$($crate::Column { name: stringify!($v), kind: <$v_type as $crate::Codec>::KIND }),*],
                ttl: $crate::table!(@optional $($ttl)?),
            };

            fn put_key(&self, out: &mut Vec<u8>) {
                out.push($id);
                $(<$p_type as $crate::KeyPart>::put_key(&self.$p, false, out);)+
                $(<$c_type as $crate::KeyPart>::put_key(&self.$c, Self::DESCENDING, out);)*
            }

            #[allow(unused_mut, unused_assignments)]
            fn put_value(&self, out: &mut Vec<u8>) {
                let mut end = out.len();
                $(
                    <$v_type as $crate::Codec>::put(&self.$v, out);
                    if self.$v != <<$v_type as $crate::Codec>::Value<'a>>::default() {
                        end = out.len();
                    }
                )*
                out.truncate(end);
            }

            #[inline]
            #[allow(clippy::needless_update)]
            fn decode(raw: $crate::RawRow<'a>) -> $crate::Result<Self> {
                let mut key = raw.key.get(1..).unwrap_or_default();
                let mut decode_columns = || -> $crate::Result<Self> {
                    Ok(Self {
                        $($p: <$p_type as $crate::KeyPart>::take_key(&mut key, false)?,)+
                        $($c: <$c_type as $crate::KeyPart>::take_key(&mut key, Self::DESCENDING)?,)*
                        ..Self::decode_value(raw.value)?
                    })
                };
                decode_columns().map_err(|error| error.with_row_context($name, Some(raw.key)))
            }
        }
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some($value) };
}
