//! Rust without Python. A comment `@name` marks a line for the tests.
use std::hint::black_box;

mod engine {
    use super::black_box;

    pub trait Work {
        fn work(&self);
    }

    pub struct Mill(pub u32);

    impl Mill {
        #[inline(never)]
        fn grind(&self) {
            for turn in 0..self.0 {
                black_box(turn);
            }
        }
    }

    impl Work for Mill {
        #[inline(never)]
        fn work(&self) {
            self.grind(); // @work
            black_box(1);
        }
    }

    #[inline(always)]
    fn inlined<W: Work>(worker: &W) {
        worker.work(); // @inlined
        black_box(2);
    }

    #[inline(never)]
    pub fn generic<W: Work>(worker: &W) {
        inlined(worker); // @generic
        black_box(3);
    }

    #[inline(never)]
    pub fn panicker() {
        if black_box(true) {
            std::panic::resume_unwind(Box::new(1));
        }
    }

    #[inline(never)]
    pub fn passer() {
        panicker();
        black_box(4);
    }
}

#[no_mangle]
pub extern "C" fn names() {
    engine::generic(&engine::Mill(black_box(300_000)));
    black_box(5);
}

#[no_mangle]
pub extern "C" fn panics() {
    for _ in 0..1000 {
        black_box(std::panic::catch_unwind(engine::passer).is_err());
    }
}
