/* Usage: sessions before|inside|after
 *
 * A program that uses only MPI's sessions, and joins allfold before its session, inside it or after it has ended.
 */

#include <allfold.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static void join_if(int is_now) {
    if (!is_now) return;
    allfold_comm *comm;
    int one = 1;
    if (allfold_init(&comm) || allfold_allreduce(comm, &one, &one, 1, ALLFOLD_I32, ALLFOLD_SUM)) {
        printf("%s\n", allfold_last_error());
        return;
    }
    printf("allfold has %d ranks\n", one);
    allfold_free(comm);
}

int main(int argc, char **argv) {
    const char *when = argv[argc - 1];
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int one = 1;
    join_if(strcmp(when, "before") == 0);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    join_if(strcmp(when, "inside") == 0);
    MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, comm);
    printf("MPI has %d ranks\n", one);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
    join_if(strcmp(when, "after") == 0);
    return 0;
}
