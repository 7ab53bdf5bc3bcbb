//! What the fuzz targets share.

use arbitrary::{Arbitrary, Result, Unstructured};

/// Settings, and then operations to the end of the input. A `Vec` would end at each step with even
/// odds, and so seldom fill a queue.
#[derive(Debug)]
pub struct Script<S, O> {
    pub setup: S,
    pub ops: Vec<O>,
}

impl<'a, S: Arbitrary<'a>, O: Arbitrary<'a>> Arbitrary<'a> for Script<S, O> {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let (setup, mut ops) = (input.arbitrary()?, Vec::new());
        while !input.is_empty() {
            ops.push(input.arbitrary()?);
        }
        Ok(Self { setup, ops })
    }
}
