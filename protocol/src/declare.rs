//! The macros that turn compact declarations into messages.

/// Declares structs and their encoding. A field reads
/// `name: Type, in VERSIONS, tag N, or DEFAULT;` where the last three parts are optional.
///
/// A field outside its versions is not written, and reads as its default. A tagged field is written
/// only when it differs from its default.
#[macro_export]
macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        $name:ident {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:ty $(, in $versions:expr)? $(, tag $tag:literal)? $(, or $default:expr)?;
        )*}
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        #[allow(clippy::derivable_impls)]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::messages!(@default $type $(, $default)?),)* }
            }
        }

        #[allow(unused_mut, unused_variables)]
        impl $crate::wire::Wire for $name {
            fn read(from: &mut $crate::wire::Reader) -> Result<Self, $crate::wire::DecodeError> {
                let mut value = Self::default();
                $(if $crate::messages!(@tag $($tag)?).is_none() $(&& ($versions).contains(&from.version))? {
                    value.$field = from.read()?;
                })*
                from.tagged_fields(|tag, from| {
                    $(if $crate::messages!(@tag $($tag)?) == Some(tag) $(&& ($versions).contains(&from.version))? {
                        value.$field = from.read()?;
                    })*
                    Ok(())
                })?;
                Ok(value)
            }

            fn write(&self, to: &mut $crate::wire::Writer) {
                let mut tagged = 0;
                $(if true $(&& ($versions).contains(&to.version))? {
                    if $crate::messages!(@tag $($tag)?).is_none() {
                        to.write(&self.$field);
                    } else if self.$field != $crate::messages!(@default $type $(, $default)?) {
                        tagged += 1;
                    }
                })*
                if !to.flexible {
                    return;
                }
                to.varint(tagged);
                $(if let Some(tag) = $crate::messages!(@tag $($tag)?)
                    $(&& ($versions).contains(&to.version))?
                    && self.$field != $crate::messages!(@default $type $(, $default)?)
                {
                    to.tagged_field(tag, &self.$field);
                })*
            }

            $($crate::messages!(@throttle $field);)*
        }

        impl $crate::wire::Nullable for $name {
            fn read_nullable(
                from: &mut $crate::wire::Reader,
            ) -> Result<Option<Self>, $crate::wire::DecodeError> {
                if from.read::<i8>()? < 0 { Ok(None) } else { from.read().map(Some) }
            }

            fn write_nullable(value: Option<&Self>, to: &mut $crate::wire::Writer) {
                to.write(&if value.is_some() { 1i8 } else { -1 });
                if let Some(value) = value {
                    to.write(value);
                }
            }
        }
    )*};
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };
    (@throttle throttle_time_ms) => {
        fn throttle_time_ms(&mut self) -> Option<&mut i32> {
            Some(&mut self.throttle_time_ms)
        }
    };
    (@throttle $other:ident) => {};
    (@tag) => { None::<usize> };
    (@tag $tag:literal) => { Some::<usize>($tag) };
}

/// Ties a request to its reply, its API key and its versions.
#[macro_export]
macro_rules! api {
    ($name:ident = $key:literal: $request:ty => $reply:ty, in $oldest:literal..=$newest:literal, flexible from $flexible:literal) => {
        impl $crate::Request for $request {
            const API: $crate::Api = $crate::Api {
                name: stringify!($name),
                key: $key,
                oldest: $oldest,
                newest: $newest,
                first_flexible: $flexible,
            };
            type Reply = $reply;
        }
    };
}
