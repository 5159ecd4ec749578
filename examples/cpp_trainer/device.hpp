/* The trainer's own runtime, which knows nothing of meshten: on the CPU with MPI, or on a GPU with NCCL. */
#ifndef DEVICE_HPP
#define DEVICE_HPP

#include <mpi.h>

#include <cstddef>
#include <memory>
#include <vector>

struct CUstream_st;
struct ncclComm;

/* Row-major floats in the device's memory. */
struct Matrix {
    std::size_t rows, columns;
    std::shared_ptr<float> data;

    std::size_t elements() const {
        return rows * columns;
    }
};

/* A matrix as a factor of a product. */
struct Factor {
    const Matrix &matrix;
    bool transposed;
};

/* On a GPU, all work is queued on `stream`, and only `download` and `upload` wait for it. */
struct Device {
    explicit Device(MPI_Comm ranks);
    Device(const Device &) = delete;
    Device &operator=(const Device &) = delete;
    ~Device();

    Matrix upload(std::size_t rows, std::size_t columns, const std::vector<float> &values) const;
    std::vector<float> download(const Matrix &matrix) const;

    /* result = alpha * a * b + beta * c, where c may be the result. */
    void multiply(Matrix &result, float alpha, Factor a, Factor b, float beta, const Matrix &c) const;

    /* Gives each rank its rows of the sum of all ranks' matrices. */
    void reduce_scatter(Matrix &shard, const Matrix &whole) const;

    MPI_Comm comm;
    CUstream_st *stream = nullptr; /* these two are NULL on the CPU */
    ncclComm *nccl = nullptr;
    std::shared_ptr<void> rest; /* whatever else the device needs */
};

#endif
