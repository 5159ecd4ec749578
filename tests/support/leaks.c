/* Lets LeakSanitizer check MPI programs; sanitizer builds link it into every executable. Open MPI keeps what
 * it allocates at its start, and unloads its plug-ins at its end, after which their leaks can no longer be
 * told from ours by name. So the start is exempt, and the check runs just before the end. */
#include <mpi.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): these names are the sanitizers'. */

/* Not every compiler's packages bring <sanitizer/lsan_interface.h>. */
void __lsan_disable(void);
void __lsan_enable(void);
void __lsan_do_leak_check(void);

int MPI_Init(int *argc, char ***argv) {
    __lsan_disable();
    int code = PMPI_Init(argc, argv);
    __lsan_enable();
    return code;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    __lsan_disable();
    int code = PMPI_Init_thread(argc, argv, required, provided);
    __lsan_enable();
    return code;
}

/* Only the first check counts, so this one replaces that at exit. */
int MPI_Finalize(void) {
    __lsan_do_leak_check();
    return PMPI_Finalize();
}

/* What MPI's own threads and later calls keep. */
const char *__lsan_default_suppressions(void) {
    return "leak:libmpi.so\nleak:libopen-pal\nleak:libopen-rte\nleak:libpmix\nleak:libevent\nleak:libhwloc\n";
}

const char *__lsan_default_options(void) {
    return "print_suppressions=0";
}

/* The library reports an allocation that is too large, and tests ask for one. */
const char *__asan_default_options(void) {
    return "allocator_may_return_null=1";
}

/* NOLINTEND(bugprone-reserved-identifier) */
