//! Integers that differ between a wave's lanes by constants, as most addresses in shared memory do.

use super::linear_forms::LinearForms;
use crate::Context;
use crate::ir::Value;

/// An integer in each lane, as the first lane's plus a constant that is the same in all waves.
pub(crate) struct LaneOffsets {
    pub offsets: Vec<u32>,
    /// Of the first lane's.
    pub trailing_zeros: u32,
}

/// Gives the offsets of any `I32` that has them.
pub(crate) fn lane_offsets(cx: &Context) -> impl FnMut(Value) -> Option<LaneOffsets> {
    let mut forms = LinearForms::new(cx);
    let wave_size = cx.function().facts.wave_size as usize;
    move |value| {
        let (form, threads) = (forms.of(value), forms.threads());
        let is_uniform = (form.terms.iter())
            .all(|(unknown, by)| unknown.is_wave_uniform && by.is_wave_uniform(wave_size));
        let offset = |thread: usize| {
            form.ids
                .at(thread)
                .wrapping_sub(form.ids.at(thread - thread % wave_size))
        };
        let are_waves_alike = threads.is_multiple_of(wave_size)
            && (0..threads).all(|it| offset(it) == offset(it % wave_size));
        let starts = (0..threads)
            .step_by(wave_size)
            .map(|it| form.constant.wrapping_add(form.ids.at(it)).trailing_zeros());
        let terms = form
            .terms
            .iter()
            .map(|(unknown, by)| unknown.trailing_zeros + by.trailing_zeros());
        (is_uniform && are_waves_alike).then(|| LaneOffsets {
            offsets: (0..wave_size).map(offset).collect(),
            trailing_zeros: starts.chain(terms).fold(u32::BITS, u32::min),
        })
    }
}
