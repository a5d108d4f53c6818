#define QUOTIENT(name, T, expression)           \
    kernel void name##_##T(global T *values) {  \
        uint at = __builtin_amdgcn_workitem_id_x(); \
        T x = values[at], y = values[at + 64], s = values[999]; \
        values[at] = expression;                \
    }
#define BOTH(name, expression) QUOTIENT(name, float, expression) QUOTIENT(name, double, expression)

BOTH(of_magnitudes, fabs(x) / fabs(y))
BOTH(negated, -fabs(x) / -y)
BOTH(of_a_sum, x / fabs(x + y))
BOTH(by_a_scalar, -x / fabs(s))
BOTH(of_a_constant, -3 / fabs(y))
BOTH(by_itself, x / fabs(x))
