//! Binary decision diagrams, with the newest variable on top and a bound on each operation's work.
//!
//! That order makes narrowing a mask by a new condition a single step, and lets
//! [`Diagrams::forget_from`] drop everything learnt after a point of the program.

use rustc_hash::FxHashMap;

const STEPS_PER_OPERATION: u32 = 400;

/// A Boolean function. Equal functions are equal values.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Formula(u32);

impl Formula {
    pub const FALSE: Formula = Formula(0);
    pub const TRUE: Formula = Formula(1);

    pub fn constant(self) -> Option<bool> {
        (self.0 <= 1).then_some(self == Formula::TRUE)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Node {
    /// 0 in the two constants.
    variable: u32,
    if_false: Formula,
    if_true: Formula,
}

/// Operations give `None` when they would take too long.
pub struct Diagrams {
    nodes: Vec<Node>,
    unique: FxHashMap<Node, Formula>,
    choices: FxHashMap<[Formula; 3], Option<Formula>>,
    variables: u32,
}

impl Diagrams {
    pub fn new() -> Self {
        let leaf = |formula| Node {
            variable: 0,
            if_false: formula,
            if_true: formula,
        };
        Diagrams {
            nodes: vec![leaf(Formula::FALSE), leaf(Formula::TRUE)],
            unique: FxHashMap::default(),
            choices: FxHashMap::default(),
            variables: 0,
        }
    }

    pub fn fresh(&mut self) -> Formula {
        self.variables += 1;
        self.node(self.variables, Formula::FALSE, Formula::TRUE)
    }

    /// The number that the next fresh variable will have.
    pub fn next_variable(&self) -> u32 {
        self.variables + 1
    }

    /// `if cond { then } else { otherwise }`.
    pub fn choose(&mut self, cond: Formula, then: Formula, otherwise: Formula) -> Option<Formula> {
        let key = [cond, then, otherwise];
        let mut steps = STEPS_PER_OPERATION;
        let result = self.choose_within(key, &mut steps);
        if result.is_none() {
            self.choices.insert(key, None);
        }
        result
    }

    pub fn not(&mut self, a: Formula) -> Option<Formula> {
        self.choose(a, Formula::FALSE, Formula::TRUE)
    }

    pub fn and(&mut self, a: Formula, b: Formula) -> Option<Formula> {
        self.choose(a, b, Formula::FALSE)
    }

    pub fn and_not(&mut self, a: Formula, b: Formula) -> Option<Formula> {
        self.choose(b, Formula::FALSE, a)
    }

    pub fn or(&mut self, a: Formula, b: Formula) -> Option<Formula> {
        self.choose(a, Formula::TRUE, b)
    }

    /// The value that `formula` is proven to have wherever `given` holds.
    pub fn decide(&mut self, given: Formula, formula: Formula) -> Option<bool> {
        match self.and(given, formula)? {
            both if both == given => Some(true),
            Formula::FALSE => Some(false),
            _ => None,
        }
    }

    /// A consequence of `formula` that uses only the variables before `variable`.
    pub fn forget_from(&mut self, mut formula: Formula, variable: u32) -> Formula {
        loop {
            let node = self.nodes[formula.0 as usize];
            if node.variable < variable {
                return formula;
            }
            formula = self
                .or(node.if_false, node.if_true)
                .unwrap_or(Formula::TRUE);
        }
    }

    fn choose_within(&mut self, key: [Formula; 3], steps: &mut u32) -> Option<Formula> {
        match key {
            [Formula::TRUE, result, _]
            | [Formula::FALSE, _, result]
            | [result, Formula::TRUE, Formula::FALSE] => {
                return Some(result);
            }
            [_, then, otherwise] if then == otherwise => return Some(then),
            [cond, then, otherwise] if cond == then => {
                return self.choose_within([cond, Formula::TRUE, otherwise], steps);
            }
            [cond, then, otherwise] if cond == otherwise => {
                return self.choose_within([cond, then, Formula::FALSE], steps);
            }
            _ => {}
        }
        if let Some(&result) = self.choices.get(&key) {
            return result;
        }
        *steps = steps.checked_sub(1)?;
        let nodes = key.map(|formula| self.nodes[formula.0 as usize]);
        let top = nodes.iter().map(|node| node.variable).max()?;
        let cofactors = |pick: fn(Node) -> Formula| {
            std::array::from_fn(|index| {
                if nodes[index].variable == top {
                    pick(nodes[index])
                } else {
                    key[index]
                }
            })
        };
        let if_false = self.choose_within(cofactors(|node| node.if_false), steps)?;
        let if_true = self.choose_within(cofactors(|node| node.if_true), steps)?;
        let result = self.node(top, if_false, if_true);
        self.choices.insert(key, Some(result));
        Some(result)
    }

    fn node(&mut self, variable: u32, if_false: Formula, if_true: Formula) -> Formula {
        if if_false == if_true {
            return if_true;
        }
        let node = Node {
            variable,
            if_false,
            if_true,
        };
        *self.unique.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            Formula(self.nodes.len() as u32 - 1)
        })
    }
}
