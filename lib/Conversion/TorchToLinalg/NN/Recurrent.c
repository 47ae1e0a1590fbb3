// LSTM, GRU and Elman layers. Each direction of each layer is one matmul for the inputs of all
// steps, and then a loop over the steps. The state is carried in the compute dtype.
#include "Conversion/Builders/Nest.h"
#include "Conversion/Lowering.h"

typedef enum { TANH_CELL, RELU_CELL, GRU_CELL, LSTM_CELL } Cell;

static const int gate_counts[] = {
    [TANH_CELL] = 1, [RELU_CELL] = 1, [GRU_CELL] = 3, [LSTM_CELL] = 4};

typedef struct {
  Cell cell;
  Dtype dtype;
  int time_dim; // of the inputs and the outputs
  Size steps, batch;
  Size hidden; // the size of a gate
  Size output; // of a direction, which a projection makes smaller
  bool has_biases, has_projection;
} Recurrence;

// Of one direction of one layer. The matrices are transposed, as the rhs of a matmul.
typedef struct {
  Tensor input, hidden, projection;
  Tensor input_bias, hidden_bias;
} Weights;

typedef struct {
  Tensor h, c; // only an LSTM has the second
} State;

static Tensor checked(Builder *b, const Recurrence *r, Tensor x, Shape shape, const char *name) {
  if (x.dtype != r->dtype)
    fail(b, "%s must have the input's dtype %s, not %s", name, dtype_name(r->dtype),
         dtype_name(x.dtype));
  require_rank(b, x, name, shape.rank, shape.rank);
  require_same_shape(b, x.shape, shape, format(b, "%s must have the layer's sizes", name));
  return t_with_shape(b, x, shape);
}

static Tensor read_matrix(Builder *b, const Recurrence *r, Tensor x, Size rows, Size columns) {
  return t_transpose(b, checked(b, r, x, SHAPE(rows, columns), "each weight"), 0, 1);
}

static Weights read_weights(Builder *b, const Recurrence *r, const Tensor *given, Size features) {
  Size gates = size_times(b, r->hidden, gate_counts[r->cell]);
  Weights w = {read_matrix(b, r, *given++, gates, features)};
  w.hidden = read_matrix(b, r, *given++, gates, r->output);
  if (r->has_biases) {
    w.input_bias = t_widen(b, checked(b, r, *given++, SHAPE(gates), "each bias"));
    w.hidden_bias = t_widen(b, checked(b, r, *given++, SHAPE(gates), "each bias"));
  }
  if (r->has_projection)
    w.projection = read_matrix(b, r, *given, r->output, r->hidden);
  // A GRU's reset gate scales the hidden bias. The other cells just add the two.
  if (r->has_biases && r->cell != GRU_CELL) {
    w.input_bias = t_add(b, w.input_bias, w.hidden_bias);
    w.hidden_bias = (Tensor){0};
  }
  return w;
}

static Tensor linear(Builder *b, Tensor x, Tensor weight, Tensor bias) {
  Tensor product = t_matmul(b, t_narrow(b, x, weight.dtype), weight);
  return is_given(bias) ? t_add(b, product, bias) : product;
}

//===- One step -----------------------------------------------------------------------------===//

static Tensor gate(Builder *b, const Recurrence *r, Tensor gates, int number) {
  return t_slice(b, gates, 1, size_times(b, r->hidden, number), r->hidden);
}

static Tensor t_tanh(Builder *b, Tensor x) { return t_apply(b, "aten.tanh", TENSORS(x)); }

// The products with this step's input and with the state. They are added gate by gate, so not in
// the matmul's epilogue, whose narrow tiles would wait for the first to come from memory.
typedef struct {
  Tensor input, hidden;
} Products;

static Tensor summed(Builder *b, const Recurrence *r, Products p, int number) {
  Tensor input = gate(b, r, p.input, number);
  return t_add(b, input, gate(b, r, p.hidden, number));
}

static Tensor sigmoid_gate(Builder *b, const Recurrence *r, Products p, int number) {
  return t_apply(b, "aten.sigmoid", TENSORS(summed(b, r, p, number)));
}

// The two results are those of one op, so that one kernel stores both.
static State lstm_step(Builder *b, const Recurrence *r, Products p, Tensor c) {
  Tensor kept = t_mul(b, sigmoid_gate(b, r, p, 1), c);
  Tensor input = sigmoid_gate(b, r, p, 0);
  c = t_add(b, kept, t_mul(b, input, t_tanh(b, summed(b, r, p, 2))));
  Tensor output = sigmoid_gate(b, r, p, 3);
  Tensor h = t_mul(b, output, t_tanh(b, c));
  Loops loops = begin_maps(b, c.shape, INTS(c.dtype, c.dtype), TENSORS(h, c));
  Tensors both = end_loops(b, &loops, VALUES(loops.in[0], loops.in[1]));
  return (State){both.at[0], both.at[1]};
}

static Tensor gru_step(Builder *b, const Recurrence *r, Products p, Tensor h) {
  Tensor reset = sigmoid_gate(b, r, p, 0);
  Tensor update = sigmoid_gate(b, r, p, 1);
  Tensor recalled = t_mul(b, reset, gate(b, r, p.hidden, 2));
  Tensor candidate = t_tanh(b, t_add(b, gate(b, r, p.input, 2), recalled));
  return t_add(b, t_mul(b, t_sub(b, h, candidate), update), candidate);
}

static State step(Builder *b, const Recurrence *r, const Weights *w, Tensor input, State state) {
  Products p = {input, linear(b, state.h, w->hidden, w->hidden_bias)};
  if (r->cell == GRU_CELL)
    return (State){gru_step(b, r, p, state.h)};
  if (r->cell != LSTM_CELL)
    return (State){
        t_apply(b, r->cell == TANH_CELL ? "aten.tanh" : "aten.relu", TENSORS(summed(b, r, p, 0)))};
  state = lstm_step(b, r, p, state.c);
  if (r->has_projection)
    state.h = linear(b, state.h, w->projection, (Tensor){0});
  return state;
}

//===- Layers -------------------------------------------------------------------------------===//

static Values carried_values(Builder *b, Tensor outputs, State state) {
  Values values = COPY(b, VALUES(outputs.value, state.h.value));
  if (is_given(state.c))
    PUSH(b, values, state.c.value);
  return values;
}

static State carried_state(State state, Values values) {
  return (State){t_carried(state.h, values.at[1]),
                 is_given(state.c) ? t_carried(state.c, values.at[2]) : state.c};
}

// Fills this direction's columns of `outputs`, and gives the last state.
static State run_direction(Builder *b, const Recurrence *r, const Weights *w, Tensor x, State state,
                           bool is_reverse, Tensor *outputs) {
  Tensor inputs = linear(b, x, w->input, w->input_bias);
  Nest nest = begin_nest(b, SHAPE(r->steps), carried_values(b, *outputs, state));
  Size time = size_of(b, nest.at.at[0]);
  if (is_reverse)
    time = size_sub(b, size_plus(b, r->steps, -1), time);
  state = step(b, r, w, t_select(b, inputs, r->time_dim, time), carried_state(state, nest.carried));
  Tensor row = t_unsqueeze(b, t_narrow(b, state.h, r->dtype), r->time_dim);
  Box box = whole_box(row.shape);
  if (!size_is(r->steps, 1))
    box.start.at[r->time_dim] = time;
  box.start.at[2] = is_reverse ? r->output : fixed(0);
  Tensor filled = t_insert_box(b, t_carried(*outputs, nest.carried.at[0]), box, row);
  Values last = end_nest(b, &nest, carried_values(b, filled, state));
  outputs->value = last.at[0];
  return carried_state(state, last);
}

static Tensor initial_state(Builder *b, Tensor all, int number) {
  return is_given(all) ? t_widen(b, t_select(b, all, 0, fixed(number))) : all;
}

static State read_states(Builder *b, const Args *a, Recurrence *r, int64_t count) {
  Tensors given =
      r->cell == LSTM_CELL ? arg_tensors(b, a, "hx") : COPY(b, TENSORS(arg_tensor(b, a, "hx")));
  if (r->cell == LSTM_CELL && given.count != 2)
    fail(b, "`hx` must hold two tensors");
  for (int i = 0; i < given.count; i++)
    require_rank(b, given.at[i], "`hx`", 3, 3);
  r->output = given.at[0].shape.at[2];
  r->hidden = given.at[given.count - 1].shape.at[2];
  State all = {checked(b, r, given.at[0], SHAPE(fixed(count), r->batch, r->output), "`hx`")};
  if (r->cell == LSTM_CELL)
    all.c = checked(b, r, given.at[1], SHAPE(fixed(count), r->batch, r->hidden), "`hx`");
  return all;
}

static void recurrent_layers(Builder *b, Args *a) {
  Tensor x = arg_ranked(b, a, "input", 3, 3);
  require_dtype(b, x.dtype, INEXACT);
  int time_dim = arg_flag(b, a, "batch_first");
  Recurrence r = {(Cell)a->variant,
                  x.dtype,
                  time_dim,
                  x.shape.at[time_dim],
                  x.shape.at[1 - time_dim],
                  .has_biases = arg_flag(b, a, "has_biases")};
  require(b, r.steps, GT, fixed(0), "the sequence must not be empty");
  Tensors params = arg_tensors(b, a, "params");
  int64_t layers = arg_int(b, a, "num_layers");
  if (layers < 1 || layers > params.count)
    fail(b, "`num_layers` must be positive, and `params` must hold the weights of each layer");
  int directions = 1 + arg_flag(b, a, "bidirectional");
  int count = (int)layers * directions;
  int each = 2 + 2 * r.has_biases;
  r.has_projection = r.cell == LSTM_CELL && params.count == count * (each + 1);
  each += r.has_projection;
  if (params.count != count * each)
    fail(b, "`params` must hold %d tensors, not %d", count * each, params.count);
  State initial = read_states(b, a, &r, count);
  if (!r.has_projection)
    r.hidden = r.output = require_equal(b, r.hidden, r.output, "the states must have one size");
  if (is_given(initial.c))
    initial.c = t_with_shape(b, initial.c, SHAPE(fixed(count), r.batch, r.hidden));
  initial.h = t_with_shape(b, initial.h, SHAPE(fixed(count), r.batch, r.output));

  Tensors last[2] = {0};
  for (int number = 0; number < count;) {
    Tensor outputs = t_empty(
        b, SHAPE(x.shape.at[0], x.shape.at[1], size_times(b, r.output, directions)), r.dtype);
    for (int direction = 0; direction < directions; direction++, number++) {
      Weights w = read_weights(b, &r, params.at + (ptrdiff_t)number * each, x.shape.at[2]);
      State state = {initial_state(b, initial.h, number)};
      state.c = initial_state(b, initial.c, number);
      state = run_direction(b, &r, &w, x, state, direction, &outputs);
      PUSH(b, last[0], t_unsqueeze(b, t_narrow(b, state.h, r.dtype), 0));
      if (is_given(state.c))
        PUSH(b, last[1], t_unsqueeze(b, t_narrow(b, state.c, r.dtype), 0));
    }
    bool drops = number < count && arg_flag(b, a, "train");
    x = drops ? t_dropout(b, a, outputs, arg_operand(b, a, "dropout")).output : outputs;
  }
  give(b, a, x);
  for (int i = 0; i < COUNT(last) && last[i].count; i++)
    give(b, a, t_cat(b, last[i], 0));
}

static const Lowering rows[] = {
    {"aten.rnn_tanh.input", .general = recurrent_layers, .variant = TANH_CELL},
    {"aten.rnn_relu.input", .general = recurrent_layers, .variant = RELU_CELL},
    {"aten.gru.input", .general = recurrent_layers, .variant = GRU_CELL},
    {"aten.lstm.input", .general = recurrent_layers, .variant = LSTM_CELL},
};

const Family recurrent_family = {"recurrent layers", .stages = TO_LINALG, ROWS(rows)};
