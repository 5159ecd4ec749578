/* The trainer's runtime on a GPU: the CUDA driver, cuBLASLt and NCCL, with one GPU a rank. */
#include "device.hpp"

#include <cublasLt.h>
#include <cuda.h>
#include <nccl.h>

#include <stdexcept>
#include <string>

/* All three libraries give 0 for success. */
#define CHECK(call) check(static_cast<int>(call), #call)

namespace {

void check(int code, const char *call) {
    if (code != 0) throw std::runtime_error(std::string(call) + " failed with code " + std::to_string(code));
}

struct Gpu {
    CUdevice number = 0;
    cublasLtHandle_t blas = nullptr;
};

int rank_on_machine(MPI_Comm comm) {
    MPI_Comm machine;
    int rank;
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &rank);
    MPI_Comm_free(&machine);
    return rank;
}

ncclComm_t connect(MPI_Comm comm) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    ncclUniqueId id{};
    if (rank == 0) CHECK(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, comm);
    ncclComm_t nccl;
    CHECK(ncclCommInitRank(&nccl, size, id, rank));
    return nccl;
}

CUdeviceptr address_of(const float *data) {
    return reinterpret_cast<CUdeviceptr>(data);
}

/* cuBLASLt is column-major, so it sees the transpose. */
auto describe(const Matrix &matrix) {
    cublasLtMatrixLayout_t layout;
    CHECK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, matrix.columns, matrix.rows,
                                     static_cast<int64_t>(matrix.columns)));
    return std::shared_ptr<std::remove_pointer_t<cublasLtMatrixLayout_t>>(layout,
                                                                          cublasLtMatrixLayoutDestroy);
}

void set_transposed(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t which, bool transposed) {
    cublasOperation_t operation = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    CHECK(cublasLtMatmulDescSetAttribute(product, which, &operation, sizeof operation));
}

} // namespace

Device::Device(MPI_Comm ranks) : comm(ranks) {
    auto gpu = std::make_shared<Gpu>();
    CUcontext primary;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&gpu->number, rank_on_machine(comm)));
    CHECK(cuDevicePrimaryCtxRetain(&primary, gpu->number));
    CHECK(cuCtxSetCurrent(primary));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cublasLtCreate(&gpu->blas));
    nccl = connect(comm);
    rest = gpu;
}

Device::~Device() {
    const auto *gpu = static_cast<Gpu *>(rest.get());
    ncclCommDestroy(nccl);
    cublasLtDestroy(gpu->blas);
    cuStreamDestroy(stream);
    cuDevicePrimaryCtxRelease(gpu->number);
}

Matrix Device::upload(std::size_t rows, std::size_t columns, const std::vector<float> &values) const {
    CUdeviceptr address;
    CHECK(cuMemAlloc(&address, values.size() * sizeof(float)));
    auto *data = reinterpret_cast<float *>(address); /* NOLINT(performance-no-int-to-ptr) */
    Matrix matrix{rows, columns, {data, [](float *freed) { cuMemFree(address_of(freed)); }}};
    CHECK(cuMemcpyHtoDAsync(address, values.data(), values.size() * sizeof(float), stream));
    CHECK(cuStreamSynchronize(stream));
    return matrix;
}

std::vector<float> Device::download(const Matrix &matrix) const {
    std::vector<float> values(matrix.elements());
    CHECK(cuMemcpyDtoHAsync(values.data(), address_of(matrix.data.get()), values.size() * sizeof(float),
                            stream));
    CHECK(cuStreamSynchronize(stream));
    return values;
}

/* The transpose of a * b is the transpose of b times that of a. */
void Device::multiply(Matrix &result, float alpha, Factor a, Factor b, float beta, const Matrix &c) const {
    cublasLtMatmulDesc_t product;
    CHECK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    std::shared_ptr<void> owner(product, cublasLtMatmulDescDestroy);
    set_transposed(product, CUBLASLT_MATMUL_DESC_TRANSA, b.transposed);
    set_transposed(product, CUBLASLT_MATMUL_DESC_TRANSB, a.transposed);
    auto shape = describe(result);
    CHECK(cublasLtMatmul(static_cast<Gpu *>(rest.get())->blas, product, &alpha, b.matrix.data.get(),
                         describe(b.matrix).get(), a.matrix.data.get(), describe(a.matrix).get(), &beta,
                         c.data.get(), shape.get(), result.data.get(), shape.get(), nullptr, nullptr, 0,
                         stream));
}

void Device::reduce_scatter(Matrix &shard, const Matrix &whole) const {
    CHECK(ncclReduceScatter(whole.data.get(), shard.data.get(), shard.elements(), ncclFloat, ncclSum, nccl,
                            stream));
}
