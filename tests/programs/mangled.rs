//! Works in a trait's method for an array, whose name has a semicolon in it.

mod oven {
    pub trait Bake {
        fn bake(&self);
    }

    impl Bake for [u8; 2] {
        #[inline(never)]
        fn bake(&self) {
            for step in 0..200_000_000u32 {
                std::hint::black_box(step);
            }
        }
    }

    #[inline(never)]
    pub fn heat<T: Bake>(dough: T) {
        dough.bake();
        std::hint::black_box(dough);
    }
}

fn main() {
    oven::heat([1u8, 2]);
    std::hint::black_box(());
}
