//! Typed indices, and the table that hands them out.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// A position in one particular kind of table.
pub trait Id: Copy {
    /// The id of the entry at `index`.
    fn at(index: usize) -> Self;
    /// The entry's position.
    fn index(self) -> usize;
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(u32);

        impl $crate::ids::Id for $name {
            #[inline]
            fn at(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use id;

/// Holds each distinct value once, in the order of first appearance.
#[derive(Clone, Debug)]
pub struct Interner<I, T> {
    values: IndexSet<T, FxBuildHasher>,
    id: PhantomData<I>,
}

impl<I, T> Default for Interner<I, T> {
    fn default() -> Self {
        Self { values: IndexSet::default(), id: PhantomData }
    }
}

impl<I: Id, T: Hash + Eq> Interner<I, T> {
    #[inline]
    pub fn intern(&mut self, value: T) -> I {
        I::at(self.values.insert_full(value).0)
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + ExactSizeIterator {
        self.values.iter().enumerate().map(|(index, value)| (I::at(index), value))
    }

    pub fn into_values(self) -> Vec<T> {
        self.values.into_iter().collect()
    }
}

impl<I: Id, T> Index<I> for Interner<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.values[id.index()]
    }
}
