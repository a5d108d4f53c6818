//! Single precision with denormals, on a device that flushes them.
//!
//! Every `f32` is a normal `f64`, and a double has enough digits that rounding twice does no harm.
//! So an operation that may have met a denormal is done again in double precision, between
//! conversions that move the bits.

use super::float::{MAGNITUDE, MANTISSA_BITS};
use super::interface::Features;
use super::module::{Module, Ty, Val, Vals};
use crate::ir::{self, FloatCond};
use rspirv::spirv::{GLOp, Op};
use smallvec::smallvec;

const SMALLEST_NORMAL_BITS: u64 = 1 << MANTISSA_BITS;
/// The least denormal is two to minus this.
const DENORMAL_SCALE: i32 = 149;

impl Module {
    /// One lane of `op`, or `None` if a denormal cannot change its result.
    pub fn keeping_denormals(
        &self,
        op: ir::Op,
        ty: Ty,
        args: &[Val],
        features: &Features,
    ) -> Option<Val> {
        use ir::Op::{Ceil, FAdd, FCmp, FDiv, FMax, FMin, FMul, FSub, FloatCast, Floor, Fma, Sqrt};
        let can_underflow = match (op, args.first()?.ty) {
            (FloatCast, Ty::F32) => return Some(self.widen(args[0])),
            (FloatCast, _) => return Some(self.narrow(args[0])),
            (FAdd | FSub | FMul | FDiv | Fma, Ty::F32) => true,
            (Sqrt | FMin | FMax | Floor | Ceil | FCmp(_), Ty::F32) => false,
            _ => return None,
        };
        let fast = self.device_float_op(op, ty, args, features)?;
        let is_doubtful = (args.iter().map(|&arg| self.is_denormal(arg)))
            .chain(can_underflow.then(|| self.may_have_underflowed(fast)))
            .reduce(|a, b| self.or(a, b))?;
        let exact = || -> Vals {
            let wide: Vals = args.iter().map(|&arg| self.widen(arg)).collect();
            let in_doubles = |ty| self.device_float_op(op, ty, &wide, features);
            match op {
                FCmp(_) => in_doubles(Ty::Bool),
                Fma => Some(
                    self.narrow(self.sum_to_odd(self.exact(Op::FMul, wide[0], wide[1]), wide[2])),
                ),
                _ => in_doubles(Ty::F64).map(|result| self.narrow(result)),
            }
            .into_iter()
            .collect()
        };
        Some(self.branch(is_doubtful, exact, || smallvec![fast])[0])
    }

    fn magnitude(&self, single: Val) -> Val {
        self.and(self.bitcast(Ty::U32, single), MAGNITUDE)
    }

    fn is_denormal(&self, single: Val) -> Val {
        self.below(
            self.add(self.magnitude(single), u64::MAX),
            SMALLEST_NORMAL_BITS - 1,
        )
    }

    fn may_have_underflowed(&self, result: Val) -> Val {
        self.below(self.magnitude(result), SMALLEST_NORMAL_BITS + 1)
    }

    fn widen(&self, single: Val) -> Val {
        let units = self.op(Op::ConvertUToF, Ty::F64, &[self.magnitude(single)]);
        let small = self.exact(Op::FMul, units, 0.5f64.powi(DENORMAL_SCALE));
        let is_positive = self.below(self.bitcast(Ty::U32, single), MAGNITUDE + 1);
        let signed = self.select(is_positive, small, self.op(Op::FNegate, Ty::F64, &[small]));
        let usual = self.uncontracted(self.op(Op::FConvert, Ty::F64, &[single]));
        self.select(self.is_denormal(single), signed, usual)
    }

    fn narrow(&self, double: Val) -> Val {
        let size = self.glsl(GLOp::FAbs, Ty::F64, &[double]);
        let units = self.exact(Op::FMul, size, 2f64.powi(DENORMAL_SCALE));
        // The ulp of 2^52 is one, so the addition does the rounding.
        let rounded = self.exact(Op::FAdd, units, 2f64.powi(52));
        let [units_bits, bits] = [rounded, double].map(|x| self.split(self.bitcast(Ty::U64, x)));
        let small = self.or(units_bits[0], self.and(bits[1], MAGNITUDE + 1));
        let usual = self.uncontracted(self.op(Op::FConvert, Ty::F32, &[double]));
        let is_small = self.compare_floats(FloatCond::Lt, size, f64::from(f32::MIN_POSITIVE));
        self.bitcast(
            Ty::F32,
            self.select(is_small, small, self.bitcast(Ty::U32, usual)),
        )
    }

    /// `a + b`, rounded to the neighbour whose last bit is set if it is not exact. A later
    /// rounding to fewer digits then gives what rounding once would.
    fn sum_to_odd(&self, a: Val, b: Val) -> Val {
        let minus = |x, y| self.exact(Op::FSub, x, y);
        let sum = self.exact(Op::FAdd, a, b);
        let b_part = minus(sum, a);
        let error = self.exact(Op::FAdd, minus(a, minus(sum, b_part)), minus(b, b_part));
        let [sum_negative, error_negative] =
            [sum, error].map(|x| self.compare_floats(FloatCond::Lt, x, 0.0));
        let is_too_large = self.op(
            Op::LogicalNotEqual,
            Ty::Bool,
            &[sum_negative, error_negative],
        );
        let bits = self.bitcast(Ty::U64, sum);
        let truncated = self.select(is_too_large, self.add(bits, u64::MAX), bits);
        let odd = self.bitcast(Ty::F64, self.or(truncated, 1));
        self.select(self.compare_floats(FloatCond::Ne, error, 0.0), odd, sum)
    }
}
