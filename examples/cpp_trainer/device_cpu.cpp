/* The trainer's runtime on the CPU. */
#include "device.hpp"

Device::Device(MPI_Comm ranks) : comm(ranks) {}

Device::~Device() = default;

Matrix Device::upload(std::size_t rows, std::size_t columns, const std::vector<float> &values) const {
    auto storage = std::make_shared<std::vector<float>>(values);
    return {rows, columns, {storage, storage->data()}};
}

std::vector<float> Device::download(const Matrix &matrix) const {
    return {matrix.data.get(), matrix.data.get() + matrix.elements()};
}

static float at(Factor factor, std::size_t row, std::size_t column) {
    const Matrix &matrix = factor.matrix;
    return matrix.data
        .get()[factor.transposed ? column * matrix.columns + row : row * matrix.columns + column];
}

void Device::multiply(Matrix &result, float alpha, Factor a, Factor b, float beta, const Matrix &c) const {
    std::size_t depth = a.transposed ? a.matrix.rows : a.matrix.columns;
    for (std::size_t i = 0; i < result.elements(); i++) {
        float sum = 0;
        for (std::size_t k = 0; k < depth; k++)
            sum += at(a, i / result.columns, k) * at(b, k, i % result.columns);
        result.data.get()[i] = alpha * sum + beta * c.data.get()[i];
    }
}

void Device::reduce_scatter(Matrix &shard, const Matrix &whole) const {
    MPI_Reduce_scatter_block(whole.data.get(), shard.data.get(), static_cast<int>(shard.elements()),
                             MPI_FLOAT, MPI_SUM, comm);
}
