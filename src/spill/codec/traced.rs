//! A serializer that passes everything on to postcard's, and tells a [`Tracer`] what it saw.
//!
//! It also refuses a field that `skip_serializing_if` leaves out: postcard would read the next
//! field in its place.

use std::fmt::Display;

use serde::ser::{self, Error, Serialize, Serializer};

/// Types that postcard encodes alike share a kind, so an integer can be widened. The numbers are
/// part of the stored format.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bool = 1,
    U8 = 2,
    I8 = 3,
    Unsigned = 4,
    Signed = 5,
    F32 = 6,
    F64 = 7,
    Text = 8,
    Bytes = 9,
    Option = 10,
    Sequence = 11,
    Map = 12,
    Variant = 13,
}

/// A place in a value.
pub(super) trait Tracer: Copy {
    /// A field, an element of a tuple or a variant, here.
    fn part(self, index: u32, name: &str) -> Self;

    /// The inside of the option, sequence or map that is here.
    fn contents(self) -> Self;

    fn found(self, kind: Kind);
}

/// Notes nothing, and costs nothing.
impl Tracer for () {
    #[inline]
    fn part(self, _: u32, _: &str) {}

    #[inline]
    fn contents(self) {}

    #[inline]
    fn found(self, _: Kind) {}
}

/// A value, and its place.
pub(super) struct Traced<'a, T: ?Sized, P>(pub(super) &'a T, pub(super) P);

impl<T: Serialize + ?Sized, P: Tracer> Serialize for Traced<'_, T, P> {
    #[inline]
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Tracing::new(inner, self.1))
    }
}

struct Tracing<S, P> {
    inner: S,
    place: P,
    /// How many fields have been written.
    fields: u32,
}

impl<S, P: Tracer> Tracing<S, P> {
    #[inline]
    fn new(inner: S, place: P) -> Self {
        Self {
            inner,
            place,
            fields: 0,
        }
    }

    #[inline]
    fn variant(&self, index: u32, name: &str) -> P {
        let place = self.place.part(index, name);
        place.found(Kind::Variant);
        place
    }

    #[inline]
    fn container(&self, kind: Kind) -> P {
        self.place.found(kind);
        self.place.contents()
    }

    #[inline]
    fn next_field(&mut self, name: &str) -> P {
        self.fields += 1;
        self.place.part(self.fields, name)
    }
}

macro_rules! primitives {
    ($($method:ident($type:ty) => $kind:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<S::Ok, S::Error> {
            self.place.found(Kind::$kind);
            self.inner.$method(value)
        }
    )*};
}

/// The names of types are left out: a migration has to call the old type something else.
impl<S: Serializer, P: Tracer> Serializer for Tracing<S, P> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Tracing<S::SerializeSeq, P>;
    type SerializeTuple = Tracing<S::SerializeTuple, P>;
    type SerializeTupleStruct = Tracing<S::SerializeTupleStruct, P>;
    type SerializeTupleVariant = Tracing<S::SerializeTupleVariant, P>;
    type SerializeMap = Tracing<S::SerializeMap, P>;
    type SerializeStruct = Tracing<S::SerializeStruct, P>;
    type SerializeStructVariant = Tracing<S::SerializeStructVariant, P>;

    primitives! {
        serialize_bool(bool) => Bool,
        serialize_u8(u8) => U8,
        serialize_u16(u16) => Unsigned,
        serialize_u32(u32) => Unsigned,
        serialize_u64(u64) => Unsigned,
        serialize_u128(u128) => Unsigned,
        serialize_i8(i8) => I8,
        serialize_i16(i16) => Signed,
        serialize_i32(i32) => Signed,
        serialize_i64(i64) => Signed,
        serialize_i128(i128) => Signed,
        serialize_f32(f32) => F32,
        serialize_f64(f64) => F64,
        serialize_char(char) => Text,
        serialize_str(&str) => Text,
        serialize_bytes(&[u8]) => Bytes,
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.place.found(Kind::Text);
        self.inner.collect_str(value)
    }

    #[inline]
    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.place.found(Kind::Option);
        self.inner.serialize_none()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        let value = Traced(value, self.container(Kind::Option));
        self.inner.serialize_some(&value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        self.inner.serialize_unit()
    }

    #[inline]
    fn serialize_unit_struct(self, name: &'static str) -> Result<S::Ok, S::Error> {
        self.inner.serialize_unit_struct(name)
    }

    #[inline]
    fn serialize_unit_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
    ) -> Result<S::Ok, S::Error> {
        self.variant(index, variant);
        self.inner.serialize_unit_variant(name, index, variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let value = Traced(value, self.place);
        self.inner.serialize_newtype_struct(name, &value)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let value = Traced(value, self.variant(index, variant));
        self.inner
            .serialize_newtype_variant(name, index, variant, &value)
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        let place = self.container(Kind::Sequence);
        Ok(Tracing::new(self.inner.serialize_seq(length)?, place))
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        let place = self.container(Kind::Map);
        Ok(Tracing::new(self.inner.serialize_map(length)?, place))
    }

    #[inline]
    fn serialize_tuple(self, length: usize) -> Result<Self::SerializeTuple, S::Error> {
        let inner = self.inner.serialize_tuple(length)?;
        Ok(Tracing::new(inner, self.place))
    }

    #[inline]
    fn serialize_tuple_struct(
        self,
        name: &'static str,
        length: usize,
    ) -> Result<Self::SerializeTupleStruct, S::Error> {
        let inner = self.inner.serialize_tuple_struct(name, length)?;
        Ok(Tracing::new(inner, self.place))
    }

    #[inline]
    fn serialize_struct(
        self,
        name: &'static str,
        length: usize,
    ) -> Result<Self::SerializeStruct, S::Error> {
        let inner = self.inner.serialize_struct(name, length)?;
        Ok(Tracing::new(inner, self.place))
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        let place = self.variant(index, variant);
        let inner = self
            .inner
            .serialize_tuple_variant(name, index, variant, length)?;
        Ok(Tracing::new(inner, place))
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        let place = self.variant(index, variant);
        let inner = self
            .inner
            .serialize_struct_variant(name, index, variant, length)?;
        Ok(Tracing::new(inner, place))
    }
}

/// Implements one of serde's traits for the parts of a value, given the methods that differ.
macro_rules! compound {
    ($trait:ident { $($methods:tt)* }) => {
        impl<S: ser::$trait, P: Tracer> ser::$trait for Tracing<S, P> {
            type Ok = S::Ok;
            type Error = S::Error;

            $($methods)*

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    };
}

macro_rules! unnamed_fields {
    ($($trait:ident::$method:ident),*) => {$(
        compound!($trait {
            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
                let value = Traced(value, self.next_field(""));
                self.inner.$method(&value)
            }
        });
    )*};
}

macro_rules! named_fields {
    ($($trait:ident),*) => {$(
        compound!($trait {
            #[inline]
            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: &'static str,
                value: &T,
            ) -> Result<(), S::Error> {
                let value = Traced(value, self.next_field(name));
                self.inner.serialize_field(name, &value)
            }

            fn skip_field(&mut self, _: &'static str) -> Result<(), S::Error> {
                Err(Error::custom("postcard cannot skip a field"))
            }
        });
    )*};
}

unnamed_fields!(
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);
named_fields!(SerializeStruct, SerializeStructVariant);

compound!(SerializeSeq {
    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
        self.inner.serialize_element(&Traced(value, self.place))
    }
});

compound!(SerializeMap {
    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), S::Error> {
        self.inner.serialize_key(&Traced(key, self.place.part(0, "")))
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
        self.inner.serialize_value(&Traced(value, self.place.part(1, "")))
    }
});
